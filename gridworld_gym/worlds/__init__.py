"""The `World` description and its sources: presets, files, text maps and random mazes."""
