//! Models that are folders of many small files. Their weights are generated.

use std::fs;

use crate::support::*;

fn evict_folder(scratch: &Scratch) {
    let each =
        "sync set/*; for file in set/*; do dd if=$file iflag=nocache count=0 status=none; done";
    run(scratch.command("sh").args(["-c", each]));
}

#[test]
fn each_of_cactuss_hundreds_of_files_is_found_and_counted() {
    let scratch = Scratch::new();
    let writer = in_repository("xtask/python/engines/cactus_weights.py");
    run(scratch.command("python3").arg(writer).arg("set"));
    let paths = fs::read_dir(scratch.path("set")).unwrap().map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|path| path.extension().unwrap() == "weights"));
    let bytes: u64 = paths.iter().map(|path| path.metadata().unwrap().len()).sum();
    let source = r#"
        #include <fcntl.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main(int count, char **names) {
            for (int file = 1; file < count; file++) {
                int fd = open(names[file], O_RDONLY);
                long size = lseek(fd, 0, SEEK_END);
                volatile char *bytes = mmap(0, size, PROT_READ, MAP_SHARED, fd, 0);
                close(fd);
                for (long at = 0; at < size; at += 64) bytes[at];
            }
        }"#;
    scratch.compile(source, "-o mapper");
    for backend in ["ebpf", "perf"] {
        evict_folder(&scratch);
        // The shell expands the glob, so that faultscope cannot find the files among the arguments.
        let mut tracer = scratch.tracer(&format!("--backend {backend}"));
        let report = scratch.traced(tracer.args(["--", "sh", "-c", "exec ./mapper set/*.weights"]));
        assert_eq!(items(&report.json["files"]).len(), paths.len(), "{backend}");
        assert_eq!(report.total()["loaded_bytes"], bytes, "{backend}");
        assert_eq!(report.json["memory_breakdown"]["mapped_idle_bytes"], 0, "{backend}");
        let tensor = named(&report.total()["tensors"], "layer_7_ffn_up");
        assert_eq!((number(&tensor["layer"]), number(&tensor["size_bytes"])), (7, 2 * 64 * 128));
        let printed = scratch.printed("report faultscope.trace");
        assert!(printed.contains("in 332 files") && printed.contains("layer_*_ffn_"), "{printed}");
        assert!(printed.lines().count() < 80, "{printed}");
    }
}

#[test]
fn mlcs_shards_are_found_and_judged_together() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("set")).unwrap();
    let shard = |number| format!("set/params_shard_{number}.bin");
    (0..12).for_each(|number| write_filled(&scratch.path(shard(number)), b"", 2));
    let actions = String::from_iter((0..12).map(|number| format!("open:{} read ", shard(number))));
    for backend in ["ebpf", "perf"] {
        evict_folder(&scratch);
        let report = scratch.trace(&format!("--backend {backend}"), &actions);
        assert_eq!(items(&report.json["files"]).len(), 12, "{backend}");
        assert_within(1.0, &report.total()["loaded_bytes"], 24 * MIB);
        let message = report.json["findings"][0]["message"].as_str().unwrap();
        assert!(message.starts_with("24 MiB of params_shard_*.bin was taken in"), "{message}");
    }
}
