import click

import nnspec
from nnspec.cli.common import network_argument


@click.command("examples")
@network_argument("name", required=False)
def command(name: str | None) -> None:
    """List the examples, or print the spec of one.

    Every command takes them as example:NAME.

    \b
    Example:
      nnspec examples xor
    """
    from nnspec.files import read_text
    from nnspec.formats.examples import PREFIX, examples, resolve

    if name:
        click.echo(read_text(resolve(PREFIX + name.removeprefix(PREFIX))), nl=False)
        return
    width = len(PREFIX) + max(map(len, examples()))
    for known, path in examples().items():
        click.echo(f"{PREFIX + known:<{width}}  {nnspec.load(path).spec.description}")
