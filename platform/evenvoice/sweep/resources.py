"""The `ray` section of a search space."""

from pydantic import NonNegativeInt, PositiveInt

from evenvoice.settings import Settings


class RaySettings(Settings):
    address: str | None = None
    """A cluster to join. By default RAY_ADDRESS, or else a private Ray on this machine."""
    gpus: NonNegativeInt | None = None
    cpus: PositiveInt | None = None
