"""Sizes past which input is refused. docs/limits.md lists them."""

MESSAGE_BYTES = 2**31 - 1  # protobuf's own
RANK = 64  # NumPy's own
CONFIG_BYTES = 2**20
LABELS_BYTES = 16 * 2**20
MANIFEST_BYTES = 64 * 2**20
FOLDER_DEPTH = 64
FOLDER_VISITS = 100  # through different links
ARCHIVE_BYTES = 8 * 2**30  # unpacked
ARCHIVE_MEMBERS = 10_000
SYNTHETIC_BYTES = 256 * 2**20  # all inputs of one case
SYNTHETIC_CASES = 1000
DATA_BYTES = 256 * 2**20  # a table or text file, and the tensors of one data file
DATA_ROWS = 1_000_000
DATA_CASES = 10_000  # of one data file; also the files of one model
