"""Parses a trace with Perfetto's own definitions, and prints its tracks as JSON."""

import json
import sys
from pathlib import Path
from typing import Any

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent


def summarize(data: bytes) -> dict[str, Any]:
    trace = Trace.FromString(data)
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    if trace.ByteSize() != size:
        sys.exit("the trace has fields that Perfetto does not know")
    names: dict[int, str] = {}
    tracks: dict[str, Any] = {}
    for packet in trace.packet:
        if packet.HasField("track_descriptor"):
            names[packet.track_descriptor.uuid] = packet.track_descriptor.name
        if not packet.HasField("track_event"):
            continue
        event = packet.track_event
        track = tracks.setdefault(names[event.track_uuid], {"slices": []})
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            track["slices"].append([event.name, packet.timestamp])
        elif event.type == TrackEvent.TYPE_SLICE_END:
            track["slices"][-1].append(packet.timestamp - track["slices"][-1][1])
        elif event.type == TrackEvent.TYPE_COUNTER:
            track["last"] = event.double_counter_value
    return tracks


if __name__ == "__main__":
    print(json.dumps(summarize(Path(sys.argv[1]).read_bytes())))
