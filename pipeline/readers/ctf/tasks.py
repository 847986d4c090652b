"""Which process each thread belongs to, and the ids that it has inside a container."""

from collections import defaultdict
from dataclasses import dataclass

_KERNEL_THREAD = "1"


@dataclass
class Task:
    """A thread. Its inner ids are those that it sees itself, and that its profilers record."""

    process: int | None = None
    inner_thread: int | None = None
    inner_process: int | None = None
    name: str | None = None
    level: int = -1
    """Of the innermost namespace that is known."""
    is_of_kernel: bool = False


class Tasks(defaultdict[int, Task]):
    """By the ids that the kernel gives them. The methods take the fields of LTTng's events."""

    def __init__(self) -> None:
        super().__init__(Task)
        self._by_inner: dict[int, int] = {}

    def identify(self, thread: int, ids: dict[str, str]) -> None:
        task = self[thread]
        task.process = int(ids.get("pid", 0)) or task.process
        task.name = ids.get("name") or ids.get("procname") or task.name
        task.inner_process = int(ids.get("vpid", 0)) or task.inner_process
        if inner := int(ids.get("vtid", 0)):
            task.inner_thread, self._by_inner[inner] = inner, thread

    def forked(self, fields: dict[str, str]) -> None:
        thread, process = int(fields["child_tid"]), fields["child_pid"]
        inner = fields.get("vtids", str(thread))
        inner_process = inner if int(process) == thread else self[int(process)].inner_process
        self[thread] = Task(is_of_kernel=self[int(fields["parent_tid"])].is_of_kernel)
        self.identify(thread, {"pid": process, "vtid": inner, "vpid": str(inner_process or 0)})

    def listed(self, fields: dict[str, str]) -> None:
        """Take a line of the list that starts a trace. A thread has one for each namespace."""
        task = self[thread := int(fields["tid"])]
        task.is_of_kernel |= fields.get("type") == _KERNEL_THREAD
        if (level := int(fields.get("ns_level", task.level))) >= task.level:
            task.level = level
            self.identify(thread, fields)

    def of_user_event(self, context: dict[str, str], on_its_core: int | None) -> int | None:
        """Return the thread of an event in user space. Containers repeat each other's ids."""
        if "vtid" not in context:
            return on_its_core
        inner = int(context["vtid"])
        is_on_core = on_its_core is not None and self[on_its_core].inner_thread == inner
        thread = on_its_core if is_on_core and on_its_core else self._by_inner.get(inner, inner)
        task = self[thread]
        task.process = task.process or int(context.get("vpid", 0)) or None
        task.name = task.name or context.get("procname")
        return thread
