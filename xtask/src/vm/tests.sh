# The job of `cargo xtask vm`.
tests() {
    # A name that matches nothing would pass.
    for name in "$@"; do
        [ "$name" = --skip ] || /var/tmp/bin/deps/e2e --list "$name" | grep ': test$' > /dev/null
    done
    /var/tmp/bin/deps/e2e --test-threads=1 --color=never "$@"
}
export FAULTSCOPE_TEST_GUEST=1
filter=$(cat /var/tmp/filter)
# Emulation can be so slow that by default faultscope would let go of the target before it ends.
for backend in ebpf "perf --ptrace"; do
    echo "with $backend"
    # shellcheck disable=SC2086
    FAULTSCOPE_TEST_BACKEND=$backend tests ${filter:-counts:: patterns:: working_set:: recipes_follow the_older_batch killed_for_memory}
done
if [ -z "$filter" ]; then
    FAULTSCOPE_TEST_BACKEND=perf tests counts::cold_pages under_pressure_it_still
    # Emulation delays the reading of a ring by tenths of a second, so these get the locked memory
    # that a user has from Linux 5.16 on. The later tests keep the kernel's own default.
    (
        ulimit -l 8192
        tests they_agree a_warm_phase_names it_follows_probes a_target_survives stacks_name on_whichever_thread at_each_barrier straight_after_a_step an_ordinary_user_gets_the_same killing_an_ordinary passive:: harmless::by_default waits_keep_theirs the_routes_are inside_an_apk tagged_pointers atrace_sections a_private_mapping_is the_self_test_measures guest:: scan::set_shares scan::a_program_that_computes --skip the_demo
    )
    # Emulated inference is slow, so these are shared out for the guests to end together.
    [ "$AS_USER" = false ] || tests backends:: trailing:: the_demo_runs --skip they_agree --skip the_demo_needs_no_root
    [ "$AS_USER" = true ] || tests a_cyclic_scan
    [ "$PAGE_SIZE" = 4096 ] || tests the_demo_shows
    [ "$AS_USER" = true ] || tests an_engine_outlives_its_pager
    tests gets_an_agent a_cold_model_is_read
fi
