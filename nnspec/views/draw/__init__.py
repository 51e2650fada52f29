"""Pictures."""

from nnspec.views.draw.curves import draw_curves as draw_curves
from nnspec.views.draw.saving import picture_suffix as picture_suffix
