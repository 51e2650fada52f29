"""A spec made ready to run. `nnspec.Network` adds files, checks and views on top of this."""

from nnspec.network.running import BaseNetwork as BaseNetwork
from nnspec.network.structure import Origin as Origin
