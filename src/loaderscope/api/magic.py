"""`%load_ext loaderscope`, and the cell magic that it gives."""

from __future__ import annotations

import ast
import os
import time
from types import CodeType
from typing import TYPE_CHECKING

from loaderscope.api.findings import Finding, Findings
from loaderscope.api.run import UnwatchedRun, watch
from loaderscope.model import marks, records
from loaderscope.store.reader import RunFolder

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Give IPython the `%%loaderscope` magic. `%load_ext loaderscope` calls this with its `shell`."""
    from IPython.core.error import UsageError
    from IPython.display import display

    def loaderscope(line: str, cell: str) -> object:
        """Watch the DataLoaders of this cell and show the findings, also after an error or an interrupt.

        `loaderscope.open_run()` then opens the recording. A run that is under way already is used, and goes on.

        Args:
            line: What follows `%%loaderscope`. It must be empty.
            cell: The code to run. It cannot use top-level `await`.

        Returns:
            The value of the cell's last expression.

        Raises:
            UsageError: IPython's, if `line` is not empty. Whatever the cell raises is passed on.
        """
        if line.strip():
            raise UsageError("%%loaderscope takes no arguments. For options, use `with loaderscope.watch(...)`.")
        statements, last = _compiled(shell, cell)
        spool = os.environ.get(marks.SPOOL_VARIABLE)
        run = watch()
        began = time.time()
        is_own = os.environ.get(marks.SPOOL_VARIABLE) != spool or isinstance(run, UnwatchedRun)
        earlier = [] if is_own else run.findings()
        try:
            exec(statements, shell.user_global_ns, shell.user_ns)
            return eval(last, shell.user_global_ns, shell.user_ns)
        finally:
            if is_own:
                run.stop()
                display(run)
            else:
                folder = RunFolder(run.path)
                display(Findings(folder, _of_this_cell(folder, run.findings(), earlier, began)))

    shell.register_magic_function(loaderscope, "cell")


def _compiled(shell: InteractiveShell, cell: str) -> tuple[CodeType, CodeType]:
    """The statements, and the last expression. `run_cell` would swallow an error, and "Run All" would go on."""
    source = "\n" + shell.transform_cell(cell)  # the magic's own line counts
    name = shell.compile.cache(source, shell.displayhook.prompt_count, raw_code=source)
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
    expression = ast.fix_missing_locations(ast.Expression(last))
    return shell.compile(tree, name, "exec"), shell.compile(expression, name, "eval")


def _of_this_cell(run: RunFolder, findings: list[Finding], earlier: list[Finding], began: float) -> list[Finding]:
    """Those that are new, or about a loader that the cell used."""
    used = {
        (node.loaders[key].rank, node.loaders[key].number)
        for node in run.nodes
        for key in set(node.read(records.BATCH, start=began)["loader"].tolist()) & node.loaders.keys()
    }
    known = {(each.cause, each.rank, each.loader) for each in earlier}
    return [
        each
        for each in findings
        if (each.rank, each.loader) in used or (each.cause, each.rank, each.loader) not in known
    ]
