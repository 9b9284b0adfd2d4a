from aliquot.agent.state.cleanup import pods_with_processes

IN_ITS_CGROUP, BY_MOUNTS, ENDED, UNASKED = (f"{n * 8}-1111-2222-3333-444455556666" for n in "abcd")
CONTAINER = "ab" * 32


def termination_log(uid):
    return f"91 80 8:1 /var/lib/kubelet/pods/{uid}/containers/main/1f2e /dev/termination-log rw"


def test_a_pod_survives_while_a_process_is_in_its_cgroup_or_in_one_of_its_containers(tmp_path):
    processes = [
        (f"0::/kubepods/pod{IN_ITS_CGROUP}/{CONTAINER}", ""),
        (f"0::/k8s.io/{CONTAINER}", termination_log(BY_MOUNTS)),
        (f"0::/kubepods/pod{UNASKED}/{CONTAINER}", termination_log(ENDED)),
        ("0::/system.slice/kubelet.service", termination_log(ENDED)),
    ]
    for pid, (cgroup, mounts) in enumerate(processes, start=1):
        (tmp_path / str(pid)).mkdir()
        (tmp_path / f"{pid}/cgroup").write_text(cgroup)
        (tmp_path / f"{pid}/mountinfo").write_text(mounts)
    (tmp_path / "99").mkdir()  # It ends while it is read.
    asked = {IN_ITS_CGROUP, BY_MOUNTS, ENDED}
    assert pods_with_processes(asked, tmp_path) == {IN_ITS_CGROUP, BY_MOUNTS}
