"""Write made-up page-cache traces with Perfetto's own message definitions.

perfetto_traces.py FOLDER
"""

import itertools
import os
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import zstandard
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

Message = dict[str, Any]

ADD, DELETE = "mm_filemap_add_to_page_cache", "mm_filemap_delete_from_page_cache"
CLOCK = itertools.count(5_000_000_000, 2000)
REQUESTED = {"ftrace_events": [f"filemap/{ADD}", f"filemap/{DELETE}", "ftrace/print"]}
START: list[Message] = [
    {"trace_config": {"data_sources": [{"config": {"ftrace_config": REQUESTED}}]}},
    {"system_info": {"utsname": {"release": "6.1", "machine": "arm"}, "page_size": 16384}},
    {"ftrace_stats": {"phase": "START_OF_TRACE", "cpu_stats": [{"overrun": 100}]}},
]


def event(name: str, fields: Message) -> Message:
    return {"timestamp": next(CLOCK), "pid": 42, name: fields}


def mark(text: str) -> Message:
    return event("print", {"buf": f"{text}\n"})


def pages(name: str, indices: Iterable[int]) -> list[Message]:
    file = {"i_ino": 0xB2, "s_dev": os.makedev(254, 300)}
    return [event(name, {**file, "index": index, "pfn": 4096 + index}) for index in indices]


def bundle(events: list[Message]) -> Message:
    return {"ftrace_events": {"event": events}}


def encode(packets: list[Message]) -> bytes:
    return bytes(Trace(packet=packets).SerializeToString())


def write(folder: Path) -> None:
    load = [mark("B|42|load"), *pages(ADD, range(256)), mark("E|42"), event("sched_switch", {})]
    decode = [mark("B|42|decode tokens=3"), *pages(DELETE, range(64)), *pages(ADD, range(32))]
    # Each CPU's events come in bundles of their own, so a trace is not in order of time.
    work = [bundle(decode), bundle(load[1::2]), bundle(load[::2])]
    overrun = {"overrun": 110, "commit_overrun": 5, "dropped_events": 15}
    overwritten = {"chunks_overwritten": 4, "chunks_discarded": 2, "trace_writer_packet_loss": 1}
    refused = {"phase": "START_OF_TRACE", "failed_ftrace_events": [f"filemap/{DELETE}"]}
    traces: dict[str, list[Message]] = {
        "plain": work,
        "deflate": [{"compressed_packets": zlib.compress(encode(work))}],
        "zstd": [{"zstd_compressed_packets": zstandard.compress(encode(work))}],
        "gap": [*work, {"ftrace_events": {"lost_events": True}}],
        "overrun": [*work, {"ftrace_stats": {"phase": "END_OF_TRACE", "cpu_stats": [overrun]}}],
        "overwritten": [*work, {"trace_stats": {"buffer_stats": [overwritten]}}],
        "no-evictions": [bundle(load)],
        "evictions-refused": [{"ftrace_stats": refused}, bundle(load)],
        "folios": [bundle(pages(ADD, range(0, 1024, 16)))],
        "empty": [bundle([mark("B|42|load")])],
    }
    folder.mkdir()
    for name, packets in traces.items():
        (folder / f"{name}.pftrace").write_bytes(encode(START + packets))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
