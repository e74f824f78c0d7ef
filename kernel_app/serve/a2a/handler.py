"""The protocol's methods, for one caller and one team."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.utils import errors
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size

from kernel_app import events as ev
from kernel_app.serve.a2a.contexts import Contexts
from kernel_app.serve.a2a.messages import deliver
from kernel_app.serve.a2a.tasks import WAITING, WORKING, Task, Updates
from kernel_app.serve.feed import Feed
from kernel_app.serve.live import LiveTurn
from kernel_app.serve.refusals import refusal_for

LISTED_CONTEXTS = 100


@contextmanager
def _public_errors() -> Iterator[None]:
    """The SDK would send the caller the text of any exception."""
    try:
        yield
    except errors.A2AError:
        raise
    except Exception as error:
        refusal = refusal_for(error)
        if refusal.status_code in (429, 503):  # These keep their HTTP status, which proxies and clients act on.
            raise refusal from None
        kinds = {404: errors.TaskNotFoundError, 409: errors.UnsupportedOperationError}
        other = errors.InvalidParamsError if refusal.status_code < 500 else errors.InternalError
        raise kinds.get(refusal.status_code, other)(refusal.detail) from None


class Handler(RequestHandler):
    """A task goes on whether or not anybody is connected."""

    def __init__(self, contexts: Contexts) -> None:
        self._contexts, self._service = contexts, contexts.service

    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        with _public_errors():
            task, turn = await self._send(params)
            if turn and not params.configuration.return_immediately:
                await turn.ended.wait()
                task = replace(task, events=[it for it in turn.session.events if it.run == task.run], running=False)
            elif task.state == WORKING and not params.configuration.return_immediately:  # It was sent before.
                async for _ in self._follow(task):
                    pass
                task = await self._contexts.task(task.id)
            return apply_history_length(await task.whole(), params.configuration)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        with _public_errors():
            task, _ = await self._send(params)
            yield apply_history_length(await task.whole(), params.configuration)
            async with aclosing(self._follow(task)) as updates:
                async for update in updates:
                    yield update

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        with _public_errors():
            task = await self._contexts.task(params.id)
            if task.state not in (WORKING, WAITING):
                raise errors.UnsupportedOperationError("The task has ended. Get it instead.")
            yield await task.whole()
            async with aclosing(self._follow(task)) as updates:
                async for update in updates:
                    yield update

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _public_errors():
            validate_history_length(params)
            return apply_history_length(await (await self._contexts.task(params.id)).whole(), params)

    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _public_errors():
            task = await self._contexts.task(params.id)
            if (turn := self._service.turns.get(task.info.id)) and turn.run == task.run:
                await turn.cancel()
                task = await self._contexts.task(params.id)
            if task.state == WORKING:
                raise errors.TaskNotCancelableError("Another server runs this task, and only that one can stop it.")
            if task.state not in (WAITING, a2a.TaskState.TASK_STATE_CANCELED):
                raise errors.TaskNotCancelableError("The task has ended.")
            await task.session.abandon(task.run)
            self._service.wake(task.info.id)
            return await (await self._contexts.task(params.id)).whole()

    async def on_list_tasks(self, params: a2a.ListTasksRequest, context: ServerCallContext) -> a2a.ListTasksResponse:
        with _public_errors():
            validate_history_length(params)
            validate_page_size(size := params.page_size if params.HasField("page_size") else 50)
            tasks = await self._matching(params)
            ids = [it.id for it in tasks]
            if params.page_token and params.page_token not in ids:
                raise errors.InvalidParamsError("That is not a page token of this list.")
            start = ids.index(params.page_token) if params.page_token else 0
            page = [await it.whole(with_artifacts=params.include_artifacts) for it in tasks[start : start + size]]
            return a2a.ListTasksResponse(
                tasks=[apply_history_length(it, params) for it in page],
                next_page_token=next(iter(ids[start + size :]), ""),
                page_size=size,
                total_size=len(tasks),
            )

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("There is no extended card.")

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        """The server would have to call an address of the caller's choosing."""
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _send(self, params: a2a.SendMessageRequest) -> tuple[Task, LiveTurn | None]:
        """The task as it was when the message had come, and the turn that goes on from there."""
        validate_proto_required_fields(params)
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        if isinstance(outcome := await deliver(params.message, self._contexts), Task):
            return outcome, None
        info, turn = outcome
        so_far: list[ev.Event] = [
            it
            for it in turn.session.events
            if it.run == turn.run and ((it.seq or 0) <= turn.after or isinstance(it, ev.UserMessage | ev.InputGiven))
        ]
        return Task(
            info, turn.session, self._contexts.id_of(info), turn.run, so_far, running=True, stale=len(so_far)
        ), turn

    async def _follow(self, task: Task) -> AsyncGenerator[Event, None]:
        """The updates until the task waits or has ended, in whichever process it runs."""
        updates = Updates(task)
        while task.state == WORKING:
            feed = Feed(self._service, task.info.id, task.events[-1].seq or 0)
            async with aclosing(feed.batches(follow=True)) as batches:
                async for batch in batches:
                    for event in batch:
                        async for update in updates.hear(event):
                            yield update
                        if isinstance(event, ev.RunEnded) and event.run == task.run:
                            yield updates.status(task.status())
                            return
            self._service.check_open()
            if (now := await self._contexts.task(task.id)).state != WORKING and now.end is None:
                task = now  # Its process has died.
        yield updates.status(task.status())

    async def _matching(self, params: a2a.ListTasksRequest) -> list[Task]:
        contexts, after = self._contexts, params.status_timestamp_after.ToNanoseconds() / 1e9
        if params.context_id:
            sessions = [it for it in [await contexts.find(params.context_id)] if it]
        else:
            sessions = await self._service.sessions(contexts.caller.id, contexts.team.name, LISTED_CONTEXTS)
        tasks = [task for info in sessions for task in await contexts.tasks(info)]
        wanted = [it for it in tasks if params.status in (0, it.state) and it.events[-1].time >= after]
        return sorted(wanted, key=lambda it: -it.events[-1].time)
