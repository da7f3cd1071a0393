"""Detection of MP4, AVI, FLV and Matroska files joined with `cat`. FFmpeg silently reads only one part."""

import io
from typing import IO

HEADER_BYTES = 16
MAX_BOXES = 64
MAX_SIZE_BITS = 48
"""Higher bits of a declared size are ignored."""

MP4_SIGNATURE = b"ftyp"
AVI_SIGNATURE = b"AVI "
MATROSKA_SIGNATURE = b"\x1a\x45\xdf\xa3"
SIGNATURE_OFFSETS = {MP4_SIGNATURE: 4, AVI_SIGNATURE: 8, MATROSKA_SIGNATURE: 0}
MP4_EXTENDED_SIZE = 1
"""The 32-bit size of a box whose true, 64-bit size follows its type."""
AVI_CHUNK_HEADER_BYTES = 8
MATROSKA_ID_BYTES = 4

FLV_SIGNATURE = b"FLV"
FLV_HEADER_BYTES = 9
FLV_FIRST_TAG_SIZE = bytes(4)
FLV_SCAN_BLOCK_BYTES = 16 * 1024 * 1024


def is_concatenated(file: IO[bytes]) -> bool:
    """Return whether `file` has a second file of the same format appended to it."""
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    header = file.read(HEADER_BYTES)
    if header.startswith(FLV_SIGNATURE) and _contains_flv_header(file, header[:FLV_HEADER_BYTES]):
        return True
    signature = _find_signature(header)
    if signature is None:
        return False
    offset = 0
    for _ in range(MAX_BOXES):
        if len(header) < HEADER_BYTES:
            return False
        box_size = _parse_box_size(signature, header)
        offset += box_size
        if box_size == 0 or offset >= file_size:
            return False
        file.seek(offset)
        header = file.read(HEADER_BYTES)
        if _find_signature(header) == signature:
            return True
    return False


def _contains_flv_header(file: IO[bytes], header: bytes) -> bool:
    """Return whether `header` recurs in the rest of `file`. FLV declares no size, so all of it is scanned."""
    pattern = header + FLV_FIRST_TAG_SIZE
    previous_tail = b""
    while block := file.read(FLV_SCAN_BLOCK_BYTES):
        if pattern in previous_tail + block:
            return True
        previous_tail = block[-len(pattern) :]
    return False


def _find_signature(header: bytes) -> bytes | None:
    for signature, offset in SIGNATURE_OFFSETS.items():
        if header.startswith(signature, offset):
            return signature
    return None


def _parse_box_size(signature: bytes, header: bytes) -> int:
    """Return the size in bytes of the top-level box, chunk or element that starts with `header`."""
    if signature == MP4_SIGNATURE:
        size = int.from_bytes(header[:4])
        return int.from_bytes(header[8:]) % (1 << MAX_SIZE_BITS) if size == MP4_EXTENDED_SIZE else size
    if signature == AVI_SIGNATURE:
        return AVI_CHUNK_HEADER_BYTES + int.from_bytes(header[4:8], "little")
    # Matroska's size is a variable-length integer: the first set bit gives its byte count, 7 bits a byte.
    size_field = header[MATROSKA_ID_BYTES:]
    byte_count = 9 - size_field[0].bit_length()
    payload_size = int.from_bytes(size_field[:byte_count]) % (1 << min(7 * byte_count, MAX_SIZE_BITS))
    return MATROSKA_ID_BYTES + byte_count + payload_size
