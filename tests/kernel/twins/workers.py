import multiprocessing
import os
import queue
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.pool import ThreadPool

FORK, SPAWN = map(multiprocessing.get_context, ("fork", "spawn"))
counts = {"calls": 0}
setting = "default"


def square(number):
    return number * number


def report(results):
    global setting
    counts["calls"] += 1
    me, parent = multiprocessing.current_process(), multiprocessing.parent_process()
    results.put((setting, counts, me.name, me.pid == os.getpid(), parent.pid == os.getppid()))
    setting = "the child's"


def what_a_child_sees(context):
    global setting
    setting, counts["calls"], results = "changed", 10, context.Queue()
    child = context.Process(target=report, args=(results,), name="worker")
    child.start()
    seen = results.get()
    child.join()
    return seen, setting, counts, child.exitcode


def case_a_fork_has_a_copy_of_memory():
    return what_a_child_sees(FORK)


def case_a_spawned_child_imports_afresh():
    return what_a_child_sees(SPAWN)


def case_a_fork_copies_a_closure():
    items, (ours, theirs) = [1], FORK.Pipe()
    child = FORK.Process(target=lambda: (items.append(2), theirs.send(items)))
    child.start()
    return ours.recv(), child.join(), items


def case_spawn_cannot_take_a_closure():
    try:
        SPAWN.Process(target=lambda: None).start()
    except Exception as error:
        return type(error)


def echo(connection, other):
    other.close()
    try:
        while True:
            connection.send(connection.recv() * 2)
    except EOFError:
        sys.exit(4)


def case_a_pipe_and_its_end():
    results = []
    for context in (FORK, SPAWN):
        ours, theirs = context.Pipe()
        child = context.Process(target=echo, args=(theirs, ours))
        child.start()
        theirs.close()
        ours.send(b"x" * 300_000)
        results.append(len(ours.recv()))
        ours.close()
        child.join()
        results.append(child.exitcode)
    return results


def case_how_children_end():
    children = [FORK.Process(target=time.sleep, args=(30,)) for _ in range(2)]
    children.append(FORK.Process(target=square, args=(None,)))
    for child in children:
        child.start()
    children[2].join()
    children[0].join(0.05)
    alive = [child.is_alive() for child in children], len(multiprocessing.active_children())
    children[0].terminate()
    children[1].kill()
    return alive, [(child.join(), child.exitcode)[1] for child in children]


def case_a_fork_inherits_handlers():
    ready = FORK.Event()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(5))
    child = FORK.Process(target=lambda: (ready.set(), time.sleep(30)))
    child.start()
    ready.wait()
    time.sleep(0.1)
    child.terminate()
    child.join()
    return child.exitcode


def add(total, lock):
    for _ in range(3):
        with lock:
            before = total.value
            time.sleep(0.001)
            total.value = before + 1


def case_locks_and_shared_values():
    results = []
    for context in (FORK, SPAWN):
        shared = context.Value("i", 0), context.Lock()
        children = [context.Process(target=add, args=shared) for _ in range(2)]
        for step in ("start", "join"):
            for child in children:
                getattr(child, step)()
        results.append(shared[0].value)
    return results


def case_an_empty_queue_times_out():
    try:
        FORK.Queue().get(timeout=0.05)
    except queue.Empty:
        return "empty"


def case_a_lock_released_twice():
    FORK.Lock().release()


def case_pools():
    results = []
    for make in (FORK.Pool, SPAWN.Pool, ThreadPool):
        with make(2) as pool:
            results += [pool.map(square, range(5)), pool.apply_async(square, (7,)).get()]
    return results


def case_an_error_in_a_pool():
    pool = FORK.Pool(1, maxtasksperchild=1)
    try:
        return pool.map(square, [1, 2, None], chunksize=1)
    finally:
        pool.close()
        pool.join()


def case_executors():
    results = []
    for context in (FORK, SPAWN):
        with ProcessPoolExecutor(2, context) as pool:
            results.append(list(pool.map(square, range(4))))
            results.append(pool.submit(os.getppid).result() == os.getpid())
    return results


def case_a_worker_that_dies_breaks_the_executor():
    with ProcessPoolExecutor(1, FORK) as pool:
        pool.submit(os._exit, 1).result()


def case_a_manager():
    with FORK.Manager() as manager:
        shared = manager.dict()
        child = FORK.Process(target=shared.update, args=({"seen": 1},))
        child.start()
        child.join()
        return dict(shared)


def case_the_start_method_is_set_once():
    multiprocessing.set_start_method("spawn")
    multiprocessing.set_start_method("fork")


def case_a_script_that_leaves_its_workers_to_the_exit():
    import subprocess

    with open("main.py", "w") as script:
        script.write(
            "import concurrent.futures, multiprocessing, time\n"
            "def late(text): time.sleep(0.1); print(text, __name__, flush=True)\n"
            "if __name__ == '__main__':\n"
            "    multiprocessing.set_start_method('spawn')\n"
            "    multiprocessing.Process(target=time.sleep, args=(99,), daemon=True).start()\n"
            "    multiprocessing.Process(target=late, args=('joined',)).start()\n"
            "    fork = multiprocessing.get_context('fork')\n"
            "    pool = concurrent.futures.ProcessPoolExecutor(1, fork)\n"
            "    pool.submit(late, 'job')\n"
        )
    return sorted(subprocess.check_output([sys.executable, "main.py"], timeout=60).splitlines())
