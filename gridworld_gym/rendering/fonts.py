"""Text rendering with pygame's default font. Its metrics determine the layout in both backends."""

from functools import lru_cache

import pygame

from .colors import TEXT_COLOR, Color


@lru_cache(maxsize=64)
def _get_glyph_cache(size: int, color: Color) -> dict[str, pygame.Surface]:
    """Return the cache that `render_text` fills. Caching a Font can crash after another env calls pygame.quit()."""
    return {}


@lru_cache(maxsize=4096)
def render_text(text: str, size: int, color: Color = TEXT_COLOR) -> pygame.Surface:
    text = text or " "
    glyph_cache = _get_glyph_cache(size, color)
    if not glyph_cache.keys() >= set(text):
        pygame.font.init()
        font = pygame.font.Font(None, size)
        for char in {*text, *"−.0123456789"} - glyph_cache.keys():
            glyph_cache[char] = font.render(char if char.isprintable() else "?", True, color)
    glyphs = [glyph_cache[char] for char in text]
    surface = pygame.Surface((sum(glyph.get_width() for glyph in glyphs), glyphs[0].get_height()), pygame.SRCALPHA)
    x = 0
    for glyph in glyphs:
        surface.blit(glyph, (x, 0))
        x += glyph.get_width()
    return surface


@lru_cache(maxsize=4096)
def measure_text_width(text: str, size: int) -> float:
    return sum(render_text(char, 100).get_width() for char in text or " ") * size / 100


def fit_font_size(text: str, width: float, max_size: float) -> int:
    """Return the font size, at most `max_size`, at which `text` is about `width` pixels wide."""
    return int(max(2, min(max_size, width / max(measure_text_width(text, 1), 0.01))))
