import pytest

from kndar.erasure.json_redaction import JsonRedactor
from kndar.erasure.subject import ErasureSubject

REDACTOR = JsonRedactor(ErasureSubject({"ann"}, {"/fleet/7.mp4"}, {"7"}))
UNATTRIBUTED_ERROR = {
    "code": "failed",
    "message": "unreadable",
    "video_id": None,
    "driver": None,
    "uri": None,
}


@pytest.mark.parametrize(
    "fields", [{"driver": "Ann"}, {"video_id": 7}, {"uri": "/fleet/7.mp4"}, {"message": "no video of Ann"}]
)
def test_redact_error_record_of_driver_removes_it(fields):
    document = {"skipped_inputs": [UNATTRIBUTED_ERROR | fields, UNATTRIBUTED_ERROR]}
    assert REDACTOR.redact_value(document) == {"skipped_inputs": [UNATTRIBUTED_ERROR]}


def test_redact_error_record_of_other_driver_ignores_its_message():
    error = UNATTRIBUTED_ERROR | {"driver": "Ann Lee", "video_id": 7, "message": "no video of Ann Lee"}
    assert REDACTOR.redact_value({"skipped_inputs": [error]}) == {"skipped_inputs": [error]}


def test_redact_messages_without_ids_removes_those_of_driver():
    messages = ["/fleet/7.mp4: cut short", "recording 7 has no labels", "recording 70 has no labels"]
    assert REDACTOR.redact_value({"set_aside": messages}) == {"set_aside": ["recording 70 has no labels"]}
