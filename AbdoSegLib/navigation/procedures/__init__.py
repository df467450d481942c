"""Procedures: each module has one procedure's rules over the shared route and collision check."""

from enum import StrEnum


class Procedure(StrEnum):
    BIOPSY = "biopsy"
    DRAINAGE = "drainage"
    ERCP = "ercp"
