"""`loaderscope stacks`."""

from __future__ import annotations

from loaderscope.cli import output

_LIBRARY_FRAMES = 4


def command(run: output.RunArgument = None, json: output.JsonOption = False) -> None:
    """Show what the trainer and every worker are doing right now."""
    from loaderscope.captures.stacks import groups, stacks
    from loaderscope.store.reader import RunFolder

    folder = RunFolder(run)
    found = stacks(folder)
    if json:
        output.as_json(found.as_json())
        return
    if folder.status != "running":
        output.line(f"The job has ended ({folder.status}). These are the last stacks of what crashed.")
        output.line()
    for group in groups(found):
        output.line(group.title, "bold")
        for note in group.notes:
            output.line(note, indent=2)
        for frame in group.own or group.frames[:_LIBRARY_FRAMES]:
            output.line(frame.place, "cyan" if frame.user else "dim", indent=2)
            if frame.source:
                output.line(frame.source, indent=6)
        if group.inside:
            output.line(group.inside, "dim", indent=2)
        output.line()
    output.line("Innermost first. --json lists every frame.", "dim")
