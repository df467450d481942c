"""Errors whose message a front end shows as it is. The command line exits with status 2."""


class InputError(Exception):
    """The operation cannot proceed. The message is one sentence with the cause and the remedy.

    Messages can contain paths, which can identify a patient, so they are never logged.
    """


class ScanRefusedError(InputError):
    """The scan was read, but the method cannot segment it. Evaluation scores this as Dice 0."""


class LabelAlignmentError(InputError):
    """The labels were not made for the scan: another grid or patient, mirrored, or shifted."""


class LabelSchemeError(InputError):
    """The label values cannot be mapped to structures."""


class DamagedFileError(InputError):
    """A file is truncated, corrupt, or lacks a required part of its format."""


class NewerFormatError(InputError):
    """A file's format version is higher than this release reads."""


class WriteError(InputError):
    """An output cannot be written, for example because the disk is full or read-only."""


class MissingPackageError(InputError):
    """A required package is not installed, or fails to import."""


class DeviceUnavailableError(InputError):
    """The requested compute device does not exist."""


class TrainingDivergedError(InputError):
    """The training loss became NaN or infinite."""
