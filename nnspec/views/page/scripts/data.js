// What Python wrote about this network. In it an array is a number: its place in the list that machine.js exports.
// That module is no file here. It is printed for each network, and has all of its arithmetic.

export const data = JSON.parse(document.getElementById("data").textContent);
export const rules = data.rules;
export const inputs = data.entries.filter(entry => entry.kind === "input");

const entries = new Map(data.entries.map(entry => [entry.array, entry]));

/** An input, a layer's values or a parameter that can be changed. Other arrays have none. */
export const entryOf = array => entries.get(array);
