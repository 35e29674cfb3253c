# What Monty lacks of Python. A class named for a module holds that module's missing members.
# ruff: noqa: B004, B905, E731


class _py_builtins:
    callable = lambda x: (
        hasattr(x, "__call__")
        or type(x).__name__.endswith(("function", "method", "type", "partial"))
    )

    def compile(source, filename, mode):
        try:
            exec(f"{source}\n\nyield", {})  # Monty parses it all, then refuses to run `yield`.
        except NotImplementedError:
            return source


class _py_decorators:
    property = lambda f: _py_Member(f)
    staticmethod = lambda f: _py_Member(lambda _: f)
    classmethod = lambda f: _py_Member(
        lambda x: lambda *a, **k: f(x if isinstance(x, type) else type(x), *a, **k)
    )


class _py_str:
    def maketrans(old, new="", dropped=""):
        pairs = old.items() if isinstance(old, dict) else zip(old, map(ord, new), strict=True)
        table = {ord(key) if isinstance(key, str) else key: value for key, value in pairs}
        return table | dict.fromkeys(map(ord, dropped))

    def translate(text, table):
        parts = [table.get(ord(character), character) for character in text]
        return "".join(chr(part) if isinstance(part, int) else part or "" for part in parts)


class _py_set:
    union = lambda first, *rest: first.union([item for other in rest for item in other])
    difference = lambda first, *rest: first.difference(_py_set.union(set(), *rest))

    def intersection(first, *rest):
        return (
            _py_set.intersection(first.intersection(rest[0]), *rest[1:]) if rest else first.copy()
        )


class _py_re:
    U = 0
    UNICODE = 0
    X = 64
    VERBOSE = 64


class _py_collections:
    OrderedDict = dict


class _py_functools:
    wraps = lambda wrapped: lambda wrapper: wrapper


class _py_operator:
    itemgetter = lambda key, *more: lambda x: (x[key], *[x[k] for k in more]) if more else x[key]


class _py_string:
    ascii_lowercase = "abcdefghijklmnopqrstuvwxyz"
    ascii_uppercase = ascii_lowercase.upper()
    ascii_letters = ascii_lowercase + ascii_uppercase
    digits = "0123456789"
    punctuation = "".join(chr(code) for code in range(33, 127) if not chr(code).isalnum())
    whitespace = " \t\n\r\v\f"


class _py_textwrap:
    def dedent(text):
        lines = [line if line.strip(" \t") else "" for line in text.split("\n")]
        margin = min((len(line) - len(line.lstrip(" \t")) for line in lines if line), default=0)
        return "\n".join(line[margin:] for line in lines)


class _py_asyncio:
    TimeoutError = TimeoutError
    wait_for = lambda awaitable, timeout: awaitable  # The clock stands still.


class _py_Decoder:
    def raw_decode(self, text, idx=0):
        import json

        end = len(text.rstrip(" \t\n\r"))
        try:
            return json.loads(text[idx:]), end
        except ValueError as error:
            if not str(error).startswith("Extra data"):
                raise
            end = len(text[: idx + int(str(error).split()[-1][:-1])].rstrip(" \t\n\r"))
        return json.loads(text[idx:end]), end


class _py_json:
    JSONDecoder = _py_Decoder


class _py_heapq:  # A sorted list is a heap.
    heapify = lambda heap: heap.sort()
    heappop = lambda heap: heap.pop(0)
    nsmallest = lambda n, items, key=None: _py_keyed(sorted, items, key=key)[: max(n, 0)]
    nlargest = lambda n, xs, key=None: _py_keyed(sorted, xs, key=key, reverse=True)[: max(n, 0)]

    def heappush(heap, item):
        import bisect

        bisect.insort(heap, item)


class _py_Matcher:
    def __init__(self, isjunk=None, a="", b="", autojunk=True):
        assert isjunk is None, "pass None, and remove the junk beforehand"
        self.a, self.b, places = a, b, {}
        for j, item in enumerate(b):
            places.setdefault(item, []).append(j)
        most = len(b) // 100 + 1 if autojunk and len(b) >= 200 else len(b)
        self.places = {item: found for item, found in places.items() if len(found) <= most}

    def ratio(self):
        a, b, matched = self.a, self.b, 0
        gaps = [(0, len(a), 0, len(b))]
        while gaps:
            left, right, low, high = gaps.pop()
            x, y, size, runs = left, low, 0, {}
            for i in range(left, right):
                found = self.places.get(a[i], ())
                runs = {j: runs.get(j - 1, 0) + 1 for j in found if low <= j < high}
                for j, run in runs.items():
                    if run > size:
                        x, y, size = i - run + 1, j - run + 1, run
            while x > left and y > low and a[x - 1] == b[y - 1]:
                x, y, size = x - 1, y - 1, size + 1
            while x + size < right and y + size < high and a[x + size] == b[y + size]:
                size += 1
            matched += size
            gaps += [(left, x, low, y), (x + size, right, y + size, high)] if size else []
        return 2 * matched / (len(a) + len(b)) if a or b else 1.0


class _py_difflib:
    SequenceMatcher = _py_Matcher

    def get_close_matches(word, possibilities, n=3, cutoff=0.6):
        scored = [(_py_Matcher(None, x, word).ratio(), x) for x in possibilities]
        return [x for score, x in sorted(scored, reverse=True)[:n] if score >= cutoff]


class _py_Member:
    def __init__(self, get):
        self.get = get


def _py_attribute(owner, name, types, call):
    if type(owner).__name__.split(".")[-1] in types:  # Their methods can only be called.
        return lambda *args, **kwargs: call(owner, *args, **kwargs)
    value = getattr(owner, name)
    return value.get(owner) if isinstance(value, _py_Member) else value


def _py_first(items, results, *default):
    for item in items:
        for result in results(item):
            return result
    return next(iter([]), *default)


_py_map = lambda function, *lists: iter([function(*items) for items in zip(*lists)])
_py_filter = lambda keep, items: iter([item for item in items if keep(item)])


def _py_keyed(choose, *args, key, **options):
    items = args if len(args) > 1 else args[0] if isinstance(args[0], list) else list(args[0])
    keys = iter([key(item) if key else item for item in items])
    return choose(items, key=lambda _: next(keys), **options)


def _py_sub(pattern, repl, string, count=0, flags=0):
    import re

    if isinstance(repl, str):
        return re.sub(pattern, repl, string, count=count, flags=flags)
    parts, end = [], 0
    for match in list(re.finditer(pattern, string, flags))[: count or None]:
        parts += [string[end : match.start()], repl(match) or ""]
        end = match.end()
    return "".join(parts) + string[end:]


async def _py_gather(*awaitables, return_exceptions):
    import asyncio

    async def settle(awaitable):
        try:
            return await awaitable
        except Exception as error:
            return error

    return await asyncio.gather(*(map(settle, awaitables) if return_exceptions else awaitables))
