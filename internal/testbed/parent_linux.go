package testbed

import "syscall"

// dieWithParent ends a server whose test is killed before it can clean up.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
