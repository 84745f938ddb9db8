"""Gives s3fs the encryption and the role that Hadoop's S3 client is set to use.

AWS has no variables for these, so they travel to the executors in variables of dib's own.
"""

import os
from functools import cache
from typing import Any

# Each of Hadoop's settings, without `fs.s3a.`, and its variable.
VARIABLES = {
    "encryption.algorithm": "DIB_S3_ENCRYPTION",
    "encryption.key": "DIB_S3_ENCRYPTION_KEY",
    "assumed.role.arn": "DIB_S3_ROLE",
}
ALGORITHMS = {"AES256": "AES256", "SSE-KMS": "aws:kms", "DSSE-KMS": "aws:kms:dsse"}


def client_options() -> dict[str, Any]:
    """Return the arguments for s3fs."""
    algorithm, key, role = map(os.environ.get, VARIABLES.values())
    options: dict[str, Any] = {}
    if algorithm:
        encryption = {"ServerSideEncryption": ALGORITHMS[algorithm]}
        options["s3_additional_kwargs"] = encryption | ({"SSEKMSKeyId": key} if key else {})
    if role:
        options["session"] = session_in_role(role, os.environ.get("AWS_ACCESS_KEY_ID"))
    return options


@cache
def session_in_role(role: str, access_key: str | None) -> Any:
    """Return a session that assumes the role with the usual credentials, and renews it in time.

    `access_key` only tells one cached session from another.
    """
    from aiobotocore.credentials import AioAssumeRoleCredentialFetcher as Fetcher
    from aiobotocore.credentials import AioDeferredRefreshableCredentials as Refreshed
    from aiobotocore.session import AioSession

    class SessionInRole(AioSession):
        async def get_credentials(self) -> Any:
            source = AioSession()
            fetcher = Fetcher(source.create_client, await source.get_credentials(), role)
            return Refreshed(fetcher.fetch_credentials, "assume-role")

    return SessionInRole()
