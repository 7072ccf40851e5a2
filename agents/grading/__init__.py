"""The autograder: checks a submission against the textbook's update rule."""

lazy from .batch import Grades
lazy from .checker import SHAPES, SUPPORTED_ALGORITHMS, Assignment
lazy from .starters import generate_starter

__all__ = ["SHAPES", "SUPPORTED_ALGORITHMS", "Assignment", "Grades", "generate_starter"]
