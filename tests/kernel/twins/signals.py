import asyncio
import os
import queue
import signal
import threading
import time
from signal import SIGALRM, SIGINT, SIGTERM, SIGUSR1, SIGUSR2


def soon(number, delay_s=0.05):
    threading.Timer(delay_s, os.kill, (os.getpid(), number)).start()


def noting(*numbers):
    seen = []
    for number in numbers:
        signal.signal(number, lambda number, frame: seen.append(number))
    return seen


def raising(number, error):
    def handler(number, frame):
        raise error

    signal.signal(number, handler)


def case_handlers_at_the_start():
    return [signal.getsignal(it) for it in (SIGINT, SIGTERM, signal.SIGPIPE, signal.SIGCHLD)]


def case_the_previous_handler_is_returned():
    return [signal.signal(SIGTERM, it) for it in (print, signal.SIG_IGN, signal.SIG_DFL)]


def case_a_signal_to_oneself_is_handled_at_once():
    seen = noting(SIGUSR1, SIGUSR2)
    os.kill(os.getpid(), SIGUSR2)
    seen.append("between")
    signal.raise_signal(SIGUSR1)
    os.killpg(os.getpgrp(), SIGUSR1)
    return seen


def case_ignored_and_harmless_signals():
    signal.signal(SIGTERM, signal.SIG_IGN)
    return [os.kill(os.getpid(), it) for it in (SIGTERM, signal.SIGWINCH, signal.SIGPIPE, 0)]


def case_sigkill_cannot_be_caught():
    signal.signal(signal.SIGKILL, print)


def case_a_number_out_of_range():
    signal.signal(4000, print)


def case_a_handler_that_is_none():
    signal.signal(SIGTERM, None)


def case_sending_a_number_out_of_range():
    os.kill(os.getpid(), 4000)


def case_only_the_main_thread_sets_handlers():
    from concurrent.futures import ThreadPoolExecutor

    ThreadPoolExecutor().submit(signal.signal, SIGTERM, print).result()


def case_a_handler_runs_on_the_main_thread():
    where = queue.SimpleQueue()
    signal.signal(SIGTERM, lambda *_: where.put(threading.current_thread()))
    soon(SIGTERM)
    return where.get() is threading.main_thread()


def case_a_sleep_goes_on_after_a_handler():
    seen, began = noting(SIGALRM), time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    time.sleep(0.2)
    return seen, time.monotonic() - began > 0.19


def case_a_handler_that_raises_ends_a_wait():
    raising(SIGALRM, TimeoutError("too slow"))
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    threading.Event().wait(30)


def case_a_handler_that_waits_itself():
    seen = []
    signal.signal(SIGALRM, lambda *_: seen.append(asyncio.run(asyncio.sleep(0.3, "slept"))))
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    return threading.Event().wait(0.2), seen


def case_a_busy_loop_hears_a_signal():
    seen = noting(SIGTERM)
    soon(SIGTERM, 0.01)
    while not seen:
        os.path.exists("stop")
    return seen


def case_alarm_returns_what_was_left():
    return signal.alarm(100), signal.alarm(50), signal.alarm(0), signal.getitimer(0)


def case_an_interval_timer_repeats():
    seen = noting(SIGALRM)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    while len(seen) < 3:
        signal.pause()
    return signal.setitimer(signal.ITIMER_REAL, 0)[1]


def case_a_blocked_signal_waits_and_comes_once():
    seen = noting(SIGTERM)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])
    signal.raise_signal(SIGTERM)
    signal.raise_signal(SIGTERM)
    seen.append(signal.sigpending())
    return before, signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTERM]), seen


def case_sigwait():
    signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])
    soon(SIGTERM)
    return signal.sigwait([SIGTERM])


def case_keyboard_interrupt():
    soon(SIGINT)
    time.sleep(30)


def case_asyncio_run_cancels_its_task_on_sigint():
    seen = []

    async def main():
        soon(SIGINT)
        try:
            await asyncio.sleep(30)
        except asyncio.CancelledError:
            seen.append(await asyncio.sleep(0.01, "cleaned up"))
            raise

    try:
        asyncio.run(main())
    except KeyboardInterrupt:
        return seen, signal.getsignal(SIGINT)


def case_a_handler_that_raises_leaves_the_loop():
    raising(SIGTERM, LookupError("stop"))
    loop = asyncio.new_event_loop()
    loop.call_soon(soon, SIGTERM)
    loop.run_forever()


def case_a_handler_of_the_loop():
    async def main():
        loop, heard = asyncio.get_running_loop(), asyncio.Queue()
        loop.add_signal_handler(SIGTERM, heard.put_nowait, "term")
        loop.add_signal_handler(SIGINT, heard.put_nowait, "int")
        also = noting(SIGTERM)
        soon(SIGTERM)
        return await heard.get(), also, [loop.remove_signal_handler(SIGINT) for _ in range(2)]

    return asyncio.run(main()), signal.getsignal(SIGTERM), signal.getsignal(SIGINT)


def case_a_coroutine_is_no_handler():
    asyncio.new_event_loop().add_signal_handler(SIGTERM, asyncio.sleep, 0)


def case_the_wakeup_descriptor_gets_the_number():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    noting(SIGUSR1)
    before = signal.set_wakeup_fd(writer)
    signal.raise_signal(SIGUSR1)
    return before, os.read(reader, 9), signal.set_wakeup_fd(-1) == writer


def case_the_wakeup_descriptor_must_not_block():
    try:
        signal.set_wakeup_fd(os.pipe()[1])
    except ValueError as error:
        return str(error).endswith("must be in non-blocking mode")


def case_a_process_lists_its_own_threads():
    thread = threading.Thread(target=time.sleep, args=(0.2,))
    thread.start()
    return threading.enumerate() == [threading.main_thread(), thread], threading.active_count()
