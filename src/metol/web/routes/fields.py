"""Parameters that several routes take."""

from typing import Annotated

from pydantic import BaseModel, Field

from metol.imaging.photo import Region

Side = Annotated[int, Field(ge=1, le=4096)]


class PhotoRegion(BaseModel):
    """In the pixels of the photo as it is displayed."""

    photo: str
    x: int
    y: int
    width: Side
    height: Side

    @property
    def region(self) -> Region:
        return self.x, self.y, self.width, self.height
