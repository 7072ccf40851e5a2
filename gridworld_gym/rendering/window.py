"""A window that shows pixels and reports key presses."""

import os
import time
import warnings
from typing import ClassVar, Self

import pygame

from .colors import WHITE, Pixels
from .pygame_backend import to_surface

# Values are pygame key names. The diagonals follow the numeric keypad's layout.
ACTION_KEY_NAMES = {name: name for name in ("up", "down", "left", "right")}
ACTION_KEY_NAMES |= {"up-left": "7", "up-right": "9", "down-left": "1", "down-right": "3", "stay": "5"}


def get_key_code(action: str) -> int:
    code: int = getattr(pygame, f"K_{ACTION_KEY_NAMES[action].upper()}")
    return code


class Window:
    """A window that opens on the first `show` and never reopens after the user or `close` closes it."""

    # The event queue is process-wide, so events are dispatched through this registry.
    _open_windows: ClassVar[dict[pygame.Window, Window]] = {}

    def __init__(self, title: str) -> None:
        self.is_open = True
        self.is_visible = True
        self._is_warning_pending = False
        self._title = title
        self._native: pygame.Window | None = None
        self._surface: pygame.Surface | None = None
        self._pressed_keys: list[str] = []
        self._last_wait_time = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def show(self, pixels: Pixels) -> None:
        if not self.is_open:
            return
        self._surface = to_surface(pixels)
        try:
            if self._native is None:
                self._create_native_window(*self._surface.get_size())
            self._draw_window()
        except pygame.error:  # Another env has shut down the display module, which destroyed all windows.
            for window in self._open_windows.values():
                window._native = None
            self._open_windows.clear()
            self._create_native_window(*self._surface.get_size())
            self._draw_window()

    def wait(self, seconds: float) -> list[str]:
        """Process events until `seconds` after the previous wait ended. Return the names of the pressed keys."""
        deadline = self._last_wait_time + seconds
        self._dispatch_events()
        while self.is_open and (remaining := deadline - time.monotonic()) > 0:
            time.sleep(min(remaining, 0.01))
            self._dispatch_events()
        self._last_wait_time = time.monotonic()
        keys = self._pressed_keys
        self._pressed_keys = []
        return keys

    def warn_if_headless(self) -> None:
        """Warn once if SDL silently fell back to an offscreen driver, unless the user set SDL_VIDEODRIVER."""
        if self._is_warning_pending:
            self._is_warning_pending = False
            warnings.warn("There is no display, so the window is not visible. Save pictures instead.", stacklevel=2)

    def require_display(self, hint: str) -> None:
        """Raise RuntimeError with `hint` if there is no display, since waiting for a key would block forever."""
        if not self.is_visible:
            raise RuntimeError(f"There is no display to open a window on. {hint}")

    def close(self) -> None:
        self.is_open = False
        self._close_native_window()

    def _create_native_window(self, width: int, height: int) -> None:
        if not hasattr(pygame, "Window"):
            raise RuntimeError(
                "pygame.Window is missing: pygame has overwritten the required pygame-ce. To fix this, run: "
                "pip uninstall -y pygame pygame-ce, then pip install pygame-ce"
            )
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # Otherwise SDL intercepts SIGTERM.
        # Otherwise closing the last window posts a QUIT event, which would close the next window too.
        os.environ.setdefault("SDL_QUIT_ON_LAST_WINDOW_CLOSE", "0")
        pygame.display.init()
        self.is_visible = pygame.display.get_driver() not in ("offscreen", "dummy")
        self._is_warning_pending = not self.is_visible and "SDL_VIDEODRIVER" not in os.environ
        desktop_size = pygame.display.get_desktop_sizes()[0]
        scale = min(1.0, 0.95 * desktop_size[0] / width, 0.9 * desktop_size[1] / height)
        size = (max(1, int(width * scale)), max(1, int(height * scale)))
        self._native = pygame.Window(self._title, size, resizable=True)
        self._open_windows[self._native] = self
        # Other envs call pygame.quit(), after which accessing a window can crash the process.
        pygame.register_quit(self._close_native_window)

    def _close_native_window(self) -> None:
        if self._native is not None:
            del self._open_windows[self._native]
            if pygame.display.get_init():
                self._native.destroy()
            self._native = None

    def _draw_window(self) -> None:
        if self._native is None or self._surface is None:
            return
        screen = self._native.get_surface()
        surface = self._surface
        target_rect = surface.get_rect().fit(screen.get_rect())
        if target_rect.size != surface.get_size():
            screen.fill(WHITE)
            surface = pygame.transform.smoothscale(surface, target_rect.size)
        screen.blit(surface, target_rect)
        self._native.flip()

    @classmethod
    def _dispatch_events(cls) -> None:
        if not cls._open_windows or not pygame.display.get_init():
            return
        for event in pygame.event.get():
            if event.type == pygame.QUIT:  # For example Cmd-Q on macOS. The event has no window attribute.
                for open_window in list(cls._open_windows.values()):
                    open_window.close()
            native = getattr(event, "window", None)
            if native is None or (window := cls._open_windows.get(native)) is None:
                continue
            if event.type == pygame.WINDOWCLOSE:
                window.close()
            elif event.type in (pygame.WINDOWEXPOSED, pygame.WINDOWSIZECHANGED):
                window._draw_window()
            elif event.type == pygame.KEYDOWN:
                window._pressed_keys.append(pygame.key.name(event.key))
