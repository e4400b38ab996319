package proctree

import "golang.org/x/sys/unix"

// macOS gives every orphan to launchd.
const adoptsOrphans = false

func adoptOrphans() error { return nil }

func mayHaveChildren() bool { return true }

func listProcesses() (all []entry, err error) {
	infos, err := unix.SysctlKinfoProcSlice("kern.proc.all")
	for i := range infos {
		all = append(all, entryOf(&infos[i]))
	}
	return all, err
}

func readProcess(pid int) (entry, error) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return entry{}, err
	}
	return entryOf(info), nil
}

func entryOf(info *unix.KinfoProc) entry {
	return entry{process{int(info.Proc.P_pid), uint64(info.Proc.P_starttime.Nano())}, int(info.Eproc.Ppid)}
}
