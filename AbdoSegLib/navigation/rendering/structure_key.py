"""Letters that identify structures in images, in any print colour and for names in any script."""

from string import ascii_lowercase

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from AbdoSegLib.imaging.volume import Array

# Lower-case i and l resemble the needle number 1.
ALPHABET = ascii_lowercase.replace("i", "").replace("l", "")
LETTERS_PER_IMAGE_HEIGHT = 16
MIN_RADIUS_PIXELS = 2


class StructureKey:
    """`letters` maps each label value that has been drawn to its letter."""

    def __init__(self) -> None:
        self.letters: dict[int, str] = {}

    def draw_letters(self, image: Image.Image, label_map: Array, needles: Array) -> None:
        """Draw a letter deep in each region of `label_map`, which spans all of `image`.

        Letters keep clear of `needles` (N, 2, 2), which are entry and tip pixels of `image`.
        """
        scale = image.width / label_map.shape[1]
        font_size = image.height // LETTERS_PER_IMAGE_HEIGHT
        font, is_free = ImageFont.load_default(font_size), Image.new("1", label_map.shape[::-1], 1)
        draw, radius = ImageDraw.Draw(is_free), font_size / 2 / scale
        for needle in needles / scale:
            draw.line(needle.ravel().tolist(), 0, round(2 * radius))
            for point in needle:
                draw.circle(point.tolist(), radius, 0)
        label_map = label_map * np.asarray(is_free)
        for label_value, box in enumerate(ndimage.find_objects(label_map), start=1):
            if box is None:
                continue
            depths = ndimage.distance_transform_edt(np.pad(label_map[box] == label_value, 1))
            if depths.max() < MIN_RADIUS_PIXELS:
                continue
            row, column = np.unravel_index(depths.argmax(), depths.shape)
            cycle, index = divmod(len(self.letters), len(ALPHABET))
            letter = self.letters.setdefault(label_value, ALPHABET[index] * (cycle + 1))
            x, y = box[1].start + int(column) - 0.5, box[0].start + int(row) - 0.5
            draw_outlined_text(image, (x * scale, y * scale), letter, font)


def draw_outlined_text(
    image: Image.Image,
    position: tuple[float, float],
    text: str,
    font: ImageFont.ImageFont | ImageFont.FreeTypeFont,
    anchor: str = "mm",
) -> None:
    ImageDraw.Draw(image).text(
        position, text, "white", font, anchor, stroke_width=2, stroke_fill="black"
    )
