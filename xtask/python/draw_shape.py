"""Draw a red circle on white as a PNG: draw_shape.py OUTPUT."""

import sys

from PIL import Image, ImageDraw

if __name__ == "__main__":
    picture = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(picture).ellipse((96, 96, 416, 416), fill="red")
    picture.save(sys.argv[1], format="PNG")
