import io

import pytest

from kndar.video import concatenation

FLV_START = b"FLV\x01\x01\x00\x00\x00\x09" + bytes(4)
BLOCK_BYTES = 32


@pytest.mark.parametrize("payload_size", range(3, 3 + BLOCK_BYTES, 5))
def test_is_concatenated_flv_header_across_block_boundary_is_detected(monkeypatch, payload_size):
    monkeypatch.setattr(concatenation, "FLV_SCAN_BLOCK_BYTES", BLOCK_BYTES)
    single_file = FLV_START + b"x" * payload_size
    assert not concatenation.is_concatenated(io.BytesIO(single_file))
    assert concatenation.is_concatenated(io.BytesIO(2 * single_file))
