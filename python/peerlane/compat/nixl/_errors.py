"""NIXL's exceptions. A message begins as NIXL's does, and goes on to name the cause."""

import peerlane


class NixlError(Exception):
    code: str

    def __str__(self) -> str:
        return f"NIXL_ERR_{self.code}: {super().__str__()}"


class nixlBackendError(NixlError):
    code = "BACKEND"


class nixlCancelledError(NixlError):
    code = "CANCELED"


class nixlInvalidParamError(NixlError):
    code = "INVALID_PARAM"


class nixlMismatchError(NixlError):
    code = "MISMATCH"


class nixlNoTelemetryError(NixlError):
    code = "NO_TELEMETRY"


class nixlNotAllowedError(NixlError):
    code = "NOT_ALLOWED"


class nixlNotFoundError(NixlError):
    code = "NOT_FOUND"


class nixlNotPostedError(NixlError):
    code = "NOT_POSTED"


class nixlRemoteDisconnectError(NixlError):
    code = "REMOTE_DISCONNECT"


class nixlRepostActiveError(NixlError):
    code = "REPOST_ACTIVE"


def translated(error: Exception) -> NixlError:
    if isinstance(error, peerlane.PeerLost):
        return nixlRemoteDisconnectError(error)
    if isinstance(error, peerlane.Revoked):
        return nixlNotFoundError(f"the memory has been deregistered ({error})")
    if isinstance(error, peerlane.Cancelled):
        return nixlCancelledError(error)
    return nixlBackendError(error)
