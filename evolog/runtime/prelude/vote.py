async def vote(voters):
    import asyncio

    errors = []

    async def cast(voter):
        try:
            return await voter()
        except RuntimeError as error:
            if not _is_bad_reply(error):
                raise
            errors.append(error)

    replies = []
    while wave := _next_wave(replies, len(voters)):
        replies += await asyncio.gather(*[cast(v) for v in voters[len(replies) :][:wave]])
    if errors and len(errors) == len(replies):
        raise errors[0]
    return majority(replies)
