"""Any model on Amazon Bedrock's Converse API."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from kernel_app import ConfigError, ModelAuthError, Price, needs_extra
from kernel_app_plugins.providers.service import NO_KEY, ProviderService

if TYPE_CHECKING:
    from pydantic_ai.models import Model

# Anyone can have a name under amazonaws.com, so only Bedrock's own and its VPC endpoints count.
_AT_AWS = re.compile(r"https://(vpce-[\w-]+\.)?bedrock-runtime(-fips)?\.[a-z]+(-[a-z]+)+-\d\.(vpce\.)?amazonaws\.com")


class BedrockChatService(ProviderService):
    """A model on Amazon Bedrock. `region` defaults to `AWS_REGION`, or to that of the AWS profile.

    `api_key` is a Bedrock API key, and defaults to `AWS_BEARER_TOKEN_BEDROCK`. With none, AWS's usual credentials sign
    the requests, but only those to Bedrock's own address or to `AWS_ENDPOINT_URL_BEDROCK_RUNTIME`.
    """

    provider: ClassVar[str] = "bedrock"
    sdk: ClassVar[str] = "boto3"
    key_variables: ClassVar[tuple[str, ...]] = ("AWS_BEARER_TOKEN_BEDROCK",)
    url_variables: ClassVar[tuple[str, ...]] = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL")

    region: str

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        region: str | None = None,
        service_id: str = "",
        settings: Mapping[str, Any] | None = None,
        timeout: PositiveFloat = 120,
        max_retries: NonNegativeInt = 2,
        context: PositiveInt | None = None,
        price: Price | Mapping[str, float] | None = None,
        fallback: Sequence[Any] = (),
    ) -> None:
        with needs_extra(self.provider, f'a model of type "{self.provider}"'):
            import boto3
        region = region or os.environ.get("AWS_REGION") or boto3.Session().region_name
        if not (region or base_url):
            raise ConfigError(f'model "{name}" needs a region, such as us-east-1: give it "region", or set AWS_REGION')
        if region and not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d", region):
            raise ConfigError(f'the region of model "{name}" must be one of AWS\'s, such as us-east-1')
        named = re.search(r"bedrock-runtime[\w-]*\.([\w-]+)", base_url or "")
        self._set_up(
            name,
            base_url,
            api_key,
            settings,
            timeout,
            service_id=service_id,
            max_retries=max_retries,
            context=context,
            price=price,
            fallback=fallback,
            region=named[1] if named else region or "us-east-1",
        )

    @property
    def _needs_key(self) -> bool:
        return not self._own_address

    @property
    def _signer(self) -> str:
        return f"{super()._signer} {self.ai_model_id}"  # Bedrock serves the models of many makers.

    def _vendor_url(self) -> str:
        return f"https://bedrock-runtime.{self.region}.amazonaws.com"

    def _is_vendor(self, url: str) -> bool:
        return bool(_AT_AWS.fullmatch(url))

    async def _connect(self, stack: AsyncExitStack) -> Model:
        from pydantic_ai.models.bedrock import BedrockConverseModel
        from pydantic_ai.providers.bedrock import BedrockProvider

        client = await asyncio.to_thread(self._client)  # Finding credentials can take seconds.
        stack.callback(client.close)
        return BedrockConverseModel(self.ai_model_id, provider=BedrockProvider(bedrock_client=client))

    def _client(self) -> Any:
        import boto3
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError

        signs = self._own_address and not self._key
        config = Config(
            signature_version="v4" if signs else UNSIGNED,
            read_timeout=self._timeout,
            connect_timeout=10,
            retries={"total_max_attempts": 1},
            max_pool_connections=100,
            proxies={} if self._is_loopback else None,
        )
        try:
            session = boto3.Session(region_name=self.region)
            if signs and session.get_credentials() is None:
                raise ModelAuthError("no key and no AWS credentials.", code="no_key")
            client = session.client("bedrock-runtime", endpoint_url=self._url, config=config)
        except BotoCoreError as error:
            raise ModelAuthError(f"the AWS credentials cannot be read: {error}.", code="no_key") from None
        if not signs:
            bearer = {"Authorization": f"Bearer {self._key or NO_KEY}"}
            client.meta.events.register("before-send", lambda request, **_: request.headers.update(bearer))
        return client
