"""Files that come inside a request's JSON."""

from base64 import b64decode

from kernel_app.files import File
from kernel_app.serve.refusals import Refusal
from kernel_app.values import well_formed


def decoded_file(name: str, data: str, media_type: str, param: str) -> File:
    try:
        content = b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise Refusal(400, "invalid_value", f"{param}: a file's data must be base64.", param) from None
    return File(well_formed(name), content, media_type)
