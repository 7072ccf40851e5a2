"""Encodes frames as a GIF or as an HTML player."""

import base64
import html
import io
import json
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

from .colors import Pixels, build_recording_palette
from .dashboard import ROW_MARKER_COLORS, Dashboard, Scene, Section

RecordingFrame = tuple[
    Sequence[Scene], Sequence[Section], str
]  # The boards, the side panel sections and the status line.

TRANSPARENT_INDEX = 255  # The last palette entry. It marks pixels that equal the previous frame's.
KEYFRAME_INTERVAL = 40  # Limits the number of delta frames that a seek must decode.


def save_gif(path: Path, frames: Iterable[Pixels], seconds_per_frame: float) -> None:
    images = map(_convert_to_palette, frames)
    next(images).save(path, save_all=True, append_images=images, duration=1000 * seconds_per_frame, loop=0)


class Player:
    """An HTML player. `html` is a self-contained fragment that hides the image `last_frame_png` once it runs.

    Most frames store only the changed pixels. matplotlib's player has no delta encoding and loads its icons from
    the web.
    """

    def __init__(self, dashboard: Dashboard, frames: Iterable[RecordingFrame], seconds_per_frame: float) -> None:
        futures: list[Future[str]] = []
        panels = []
        previous_indices = None
        with ThreadPoolExecutor(2) as pool:  # Compress frames while the next ones are drawn.
            for scenes, sections, status in frames:  # noqa: B007  The last status is used after the loop.
                delta = palette_indices = np.asarray(_convert_to_palette(dashboard.draw_boards(scenes)))
                if len(futures) % KEYFRAME_INTERVAL:
                    delta = np.where(palette_indices == previous_indices, np.uint8(TRANSPARENT_INDEX), palette_indices)
                futures.append(pool.submit(_encode_base64_png, delta))
                panels.append(sections)
                previous_indices = palette_indices
        self.last_frame_png = _encode_base64_png(
            np.asarray(_convert_to_palette(dashboard.draw(scenes, sections, status)))
        )
        recording = {
            "frames": [future.result() for future in futures],
            "panels": panels,
            "regions": dashboard.regions,
            "status": status and f"{status}. The panel shows the last of them.",
            "marks": ROW_MARKER_COLORS,
            "endOfStill": self.last_frame_png[-48:],
            "wholeEvery": KEYFRAME_INTERVAL,
            "milliseconds": round(1000 * seconds_per_frame),
        }
        attribute_value = html.escape(json.dumps(recording, separators=(",", ":")), quote=False).replace("'", "&#39;")
        self.html = files(__package__).joinpath("player.html").read_text("utf-8").replace("RECORDING", attribute_value)

    @property
    def page(self) -> str:
        head = '<meta charset="utf-8">\n<meta name="viewport" content="width=device-width, initial-scale=1">'
        image_tag = (
            f'<img src="data:image/png;base64,{self.last_frame_png}" alt="The last frame" style="max-width: 100%">'
        )
        return f'<!DOCTYPE html>\n<html lang="en">\n{head}\n<title>GridWorld</title>\n{image_tag}\n{self.html}</html>\n'


def _convert_to_palette(frame: Pixels) -> Image.Image:
    palette = Image.new("P", (1, 1))
    palette.putpalette(build_recording_palette())
    return Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)


def _encode_base64_png(palette_indices: Pixels) -> str:
    """Encode `palette_indices` as a base64 PNG with the recording palette."""
    image = Image.fromarray(palette_indices)
    buffer = io.BytesIO()
    image.putpalette(build_recording_palette().ljust(3 * 256, b"\0"))
    image.save(buffer, "png", transparency=TRANSPARENT_INDEX)
    return base64.b64encode(buffer.getvalue()).decode()
