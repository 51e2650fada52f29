"""From a spec to steps and arrays, with every mistake that only shows once the parts are put together."""
