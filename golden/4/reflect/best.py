async def solve(task):
    return await ask(f"{task.prompt}\n\nGive the answer without explanation. {task.answer_format}")
