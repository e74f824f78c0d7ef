import pytest

from kernel_app import ModelContextError
from kernel_app.models.failures import error_for, error_in_stream

TOO_LONG = [
    ("This model's maximum context length is 8192 tokens. However, your messages resulted in 8545 tokens.", 8192),
    ("Your input exceeds the context window of this model. Please adjust your input and try again.", None),
    ("Input tokens exceed the configured limit of 272,000 tokens. Your messages resulted in 300000 tokens.", 272000),
    ("prompt is too long: 213462 tokens > 200000 maximum", 200000),
    ("The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).", 1048575),
    ("Prompt contains 140000 tokens, too large for model with 131072 maximum context length", 131072),
    ("Please reduce the length of the messages or completion.", None),
    ("request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it", 4096),
    ({"message": "try increasing it", "type": "exceed_context_size_error", "n_ctx": 2048}, 2048),
    ("The decoder prompt (length 5000) is longer than the maximum model length of 4096.", 4096),
    ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", 8192),
    ("the input length exceeds the context length", None),
    ("This model's maximum prompt length is 131072 but the request contains 537812 tokens.", 131072),
    ("Invalid request: Your request exceeded model token limit: 262144 (requested: 300000)", 262144),
    ("Input is too long for requested model.", None),
    ({"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}, None),
    ([{"error": {"message": "No.", "code": "context_length_exceeded"}}], None),
]


@pytest.mark.parametrize(("body", "limit"), TOO_LONG)
def test_each_way_to_say_too_long_is_understood(body, limit):
    for error in (error_for(400, body), error_in_stream(body)):
        assert (type(error), error.limit, error.retry) == (ModelContextError, limit, False)


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (413, "<html>413 Request Entity Too Large</html>", "context_length"),
        (413, "Request too large for model on tokens per minute (TPM): Limit 6000, Requested 9000", "context_length"),
        (413, "image exceeds 5 MB maximum", "refused"),
        (429, "Too many tokens, please wait before trying again.", "rate_limited"),
        (400, "max_tokens is too large: 50000. This model supports at most 16384 completion tokens.", "refused"),
        (400, "Invalid 'messages[1].tool_calls[0].id': string too long.", "refused"),
        (400, {"code": "content_filter", "message": "The prompt triggered a policy."}, "filtered"),
        (415, "Unsupported media type", "refused"),
        (502, "Client.Timeout exceeded or context cancellation while reading body", "model_failed"),
        (504, "context deadline exceeded", "model_failed"),
    ],
)
def test_other_refusals_get_their_own_code(status, body, code):
    assert error_for(status, body).code == code


@pytest.mark.parametrize(
    ("body", "status", "code", "retry"),
    [
        ({"code": 429, "message": "Slow down"}, 429, "rate_limited", True),
        ({"code": "rate_limit_exceeded", "message": "Slow down"}, 429, "rate_limited", True),
        ({"code": "insufficient_quota", "message": "Pay"}, 429, "rate_limited", False),
        ({"code": "502", "message": "Upstream went away"}, 502, "model_failed", True),
        ("out of memory", None, "model_failed", True),
        ({"status": 401, "message": "Who?"}, 401, "key_refused", False),
        ({"code": "tool_use_failed", "status_code": 400, "message": "No name"}, 400, "invalid_call", False),
        ({"type": "invalid_request_error", "message": "No"}, 400, "refused", False),
    ],
)
def test_an_error_inside_a_stream_counts_as_its_status(body, status, code, retry):
    error = error_in_stream(body)
    assert (error.status, error.code, error.retry) == (status, code, retry)
