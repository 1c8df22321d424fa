"""Sizes and times as text. Dask has such functions, but importing it would be a tenth of a dry run."""


def format_bytes(count: float) -> str:
    for power, prefix in reversed(list(enumerate("kMGTP", 1))):
        if count >= 0.9 * 1024**power:
            return f"{count / 1024**power:.2f} {prefix}iB"
    return f"{count} B"


def format_time(seconds: float) -> str:
    minutes, hours, days = (int(seconds // unit) for unit in (60, 3600, 86400))
    if days >= 2:
        return f"{days}d {hours % 24}hr"
    if hours >= 2:
        return f"{hours}hr {minutes % 60}m"
    if minutes >= 10:
        return f"{minutes}m {int(seconds % 60)}s"
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.2f} ms"
