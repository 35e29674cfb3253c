async def run_agent(name, evidence=None, prompt="agent"):
    async def think(member, evidence=None, prompt="agent"):
        system, message = _brief(member, evidence, prompt)
        history = []
        while True:
            reply = await ask(message, system=system, history=history)
            if not _wants_tool(member, reply):
                return reply
            history.append((message, reply))
            message = await _observe(member, reply)

    def spawn_below(child, template=None, **profile):
        return spawn(child, template, parent=name, **profile)

    program = _activate(name, evidence)
    try:
        if program:
            scope = {
                "task": _task,
                "prompts": prompts,
                "ask": ask,
                "think": think,
                "spawn": spawn_below,
                "run_agent": run_agent,
                "call_tool": lambda tool, arguments: call_tool(tool, arguments, name),
            }
            exec(program, scope)
            text = await scope["act"](name, evidence)
        else:
            text = await think(name, evidence, prompt)
    finally:
        _deactivate(name)
    return _output(name, text)
