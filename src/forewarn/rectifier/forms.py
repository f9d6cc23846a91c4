"""Text fields of a model's reply. A server is told their lengths, but a longer reply is cut, not refused."""

from typing import Annotated

from pydantic import AfterValidator, Field

Title = Annotated[str, Field(json_schema_extra={"maxLength": 80}), AfterValidator(lambda text: text[:200])]
Sentence = Annotated[
    str, Field(json_schema_extra={"maxLength": 400}), AfterValidator(lambda text: text[:2000])
]
