"""Whether what a job was submitted with has been revoked. A token that has only expired has not."""

from sliceq.hosts.seals import Submitter
from sliceq.model.times import Millis
from sliceq.parsing.tokens import UserDocument, token_id


def is_revoked(submitter: Submitter, user: UserDocument, now: Millis, left_live: bool | None) -> bool:
    """`left_live` says whether its token was still good when it left the file, if this replica saw it leave."""
    credential = submitter.credential
    if any(token_id(token.hash) == credential.token for token in user.tokens):
        return False
    if credential.token in user.revoked or (user.revoked_at is not None and credential.time <= user.revoked_at):
        return True
    if credential.token is None:  # a sign-in, or a seal of an earlier release
        return submitter.signed_in is None and not user.tokens
    if left_live is not None:
        return left_live
    return credential.expires is None or now < credential.expires
