import json

import click


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of a spec, for editors.

    Save it, and start a spec with the line `# yaml-language-server: $schema=nnspec.schema.json`.

    \b
    Example:
      nnspec schema > nnspec.schema.json
    """
    from nnspec.spec.schema import json_schema

    click.echo(json.dumps(json_schema(), indent=2))
