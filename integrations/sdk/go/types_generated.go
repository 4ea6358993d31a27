// Code generated from schemas/tools by generate.py. DO NOT EDIT.

package paddock

// CatalogSnapshotIsolation is one of the values below. A newer server may have more.
type CatalogSnapshotIsolation string

// The values of CatalogSnapshotIsolation.
const (
	CatalogSnapshotIsolationNamespace CatalogSnapshotIsolation = "namespace"
	CatalogSnapshotIsolationVm        CatalogSnapshotIsolation = "vm"
)

// CatalogPolicyIsolation is one of the values below. A newer server may have more.
type CatalogPolicyIsolation string

// The values of CatalogPolicyIsolation.
const (
	CatalogPolicyIsolationNamespace CatalogPolicyIsolation = "namespace"
	CatalogPolicyIsolationVm        CatalogPolicyIsolation = "vm"
)

// CatalogDeleteKind is one of the values below. A newer server may have more.
type CatalogDeleteKind string

// The values of CatalogDeleteKind.
const (
	CatalogDeleteKindSnapshot CatalogDeleteKind = "snapshot"
	CatalogDeleteKindVolume   CatalogDeleteKind = "volume"
	CatalogDeleteKindImage    CatalogDeleteKind = "image"
)

// CodeRunLanguage is one of the values below. A newer server may have more.
type CodeRunLanguage string

// The values of CodeRunLanguage.
const (
	CodeRunLanguagePython     CodeRunLanguage = "python"
	CodeRunLanguageJavascript CodeRunLanguage = "javascript"
	CodeRunLanguageTypescript CodeRunLanguage = "typescript"
)

// CodeRunStatus is one of the values below. A newer server may have more.
type CodeRunStatus string

// The values of CodeRunStatus.
const (
	CodeRunStatusFinished    CodeRunStatus = "finished"
	CodeRunStatusError       CodeRunStatus = "error"
	CodeRunStatusRunning     CodeRunStatus = "running"
	CodeRunStatusInterrupted CodeRunStatus = "interrupted"
	CodeRunStatusTimedOut    CodeRunStatus = "timed_out"
	CodeRunStatusDied        CodeRunStatus = "died"
	CodeRunStatusIdle        CodeRunStatus = "idle"
)

// DesktopAction is one of the values below. A newer server may have more.
type DesktopAction string

// The values of DesktopAction.
const (
	DesktopActionScreenshot DesktopAction = "screenshot"
	DesktopActionClick      DesktopAction = "click"
	DesktopActionType       DesktopAction = "type"
	DesktopActionKey        DesktopAction = "key"
	DesktopActionScroll     DesktopAction = "scroll"
	DesktopActionMove       DesktopAction = "move"
	DesktopActionDrag       DesktopAction = "drag"
)

// DesktopButton is one of the values below. A newer server may have more.
type DesktopButton string

// The values of DesktopButton.
const (
	DesktopButtonLeft   DesktopButton = "left"
	DesktopButtonMiddle DesktopButton = "middle"
	DesktopButtonRight  DesktopButton = "right"
)

// DesktopDirection is one of the values below. A newer server may have more.
type DesktopDirection string

// The values of DesktopDirection.
const (
	DesktopDirectionDown  DesktopDirection = "down"
	DesktopDirectionUp    DesktopDirection = "up"
	DesktopDirectionLeft  DesktopDirection = "left"
	DesktopDirectionRight DesktopDirection = "right"
)

// ProcessStatus is one of the values below. A newer server may have more.
type ProcessStatus string

// The values of ProcessStatus.
const (
	ProcessStatusExited      ProcessStatus = "exited"
	ProcessStatusRunning     ProcessStatus = "running"
	ProcessStatusTimedOut    ProcessStatus = "timed_out"
	ProcessStatusKilled      ProcessStatus = "killed"
	ProcessStatusOutOfMemory ProcessStatus = "out_of_memory"
)

// FileLinkDirection is one of the values below. A newer server may have more.
type FileLinkDirection string

// The values of FileLinkDirection.
const (
	FileLinkDirectionDownload FileLinkDirection = "download"
	FileLinkDirectionUpload   FileLinkDirection = "upload"
)

// FileLinkKind is one of the values below. A newer server may have more.
type FileLinkKind string

// The values of FileLinkKind.
const (
	FileLinkKindFile   FileLinkKind = "file"
	FileLinkKindFolder FileLinkKind = "folder"
	FileLinkKindLog    FileLinkKind = "log"
	FileLinkKindPatch  FileLinkKind = "patch"
)

// FileListEntryType is one of the values below. A newer server may have more.
type FileListEntryType string

// The values of FileListEntryType.
const (
	FileListEntryTypeFile      FileListEntryType = "file"
	FileListEntryTypeDirectory FileListEntryType = "directory"
	FileListEntryTypeSymlink   FileListEntryType = "symlink"
	FileListEntryTypeOther     FileListEntryType = "other"
)

// FileReadEncoding is one of the values below. A newer server may have more.
type FileReadEncoding string

// The values of FileReadEncoding.
const (
	FileReadEncodingText   FileReadEncoding = "text"
	FileReadEncodingBase64 FileReadEncoding = "base64"
)

// FileReadLineEnding is one of the values below. A newer server may have more.
type FileReadLineEnding string

// The values of FileReadLineEnding.
const (
	FileReadLineEndingLf    FileReadLineEnding = "lf"
	FileReadLineEndingCrlf  FileReadLineEnding = "crlf"
	FileReadLineEndingCr    FileReadLineEnding = "cr"
	FileReadLineEndingMixed FileReadLineEnding = "mixed"
)

// FileWriteEncoding is one of the values below. A newer server may have more.
type FileWriteEncoding string

// The values of FileWriteEncoding.
const (
	FileWriteEncodingText   FileWriteEncoding = "text"
	FileWriteEncodingBase64 FileWriteEncoding = "base64"
)

// ImageBuildStatus is one of the values below. A newer server may have more.
type ImageBuildStatus string

// The values of ImageBuildStatus.
const (
	ImageBuildStatusBuilt    ImageBuildStatus = "built"
	ImageBuildStatusBuilding ImageBuildStatus = "building"
)

// SandboxControlAction is one of the values below. A newer server may have more.
type SandboxControlAction string

// The values of SandboxControlAction.
const (
	SandboxControlActionStart   SandboxControlAction = "start"
	SandboxControlActionStop    SandboxControlAction = "stop"
	SandboxControlActionPause   SandboxControlAction = "pause"
	SandboxControlActionResume  SandboxControlAction = "resume"
	SandboxControlActionArchive SandboxControlAction = "archive"
)

// SandboxState is one of the values below. A newer server may have more.
type SandboxState string

// The values of SandboxState.
const (
	SandboxStateCreating SandboxState = "creating"
	SandboxStateStarted  SandboxState = "started"
	SandboxStatePaused   SandboxState = "paused"
	SandboxStateStopped  SandboxState = "stopped"
	SandboxStateArchived SandboxState = "archived"
	SandboxStateError    SandboxState = "error"
)

// SandboxCreateIsolation is one of the values below. A newer server may have more.
type SandboxCreateIsolation string

// The values of SandboxCreateIsolation.
const (
	SandboxCreateIsolationNamespace SandboxCreateIsolation = "namespace"
	SandboxCreateIsolationVm        SandboxCreateIsolation = "vm"
)

// SandboxDiffChangeKind is one of the values below. A newer server may have more.
type SandboxDiffChangeKind string

// The values of SandboxDiffChangeKind.
const (
	SandboxDiffChangeKindAdded    SandboxDiffChangeKind = "added"
	SandboxDiffChangeKindModified SandboxDiffChangeKind = "modified"
	SandboxDiffChangeKindDeleted  SandboxDiffChangeKind = "deleted"
)

// SandboxDiffChangeType is one of the values below. A newer server may have more.
type SandboxDiffChangeType string

// The values of SandboxDiffChangeType.
const (
	SandboxDiffChangeTypeFile    SandboxDiffChangeType = "file"
	SandboxDiffChangeTypeFolder  SandboxDiffChangeType = "folder"
	SandboxDiffChangeTypeSymlink SandboxDiffChangeType = "symlink"
	SandboxDiffChangeTypeOther   SandboxDiffChangeType = "other"
)

// SandboxInfoIsolation is one of the values below. A newer server may have more.
type SandboxInfoIsolation string

// The values of SandboxInfoIsolation.
const (
	SandboxInfoIsolationNamespace SandboxInfoIsolation = "namespace"
	SandboxInfoIsolationVm        SandboxInfoIsolation = "vm"
)

// SandboxInfoServiceState is one of the values below. A newer server may have more.
type SandboxInfoServiceState string

// The values of SandboxInfoServiceState.
const (
	SandboxInfoServiceStateWaiting  SandboxInfoServiceState = "waiting"
	SandboxInfoServiceStateStarting SandboxInfoServiceState = "starting"
	SandboxInfoServiceStateReady    SandboxInfoServiceState = "ready"
	SandboxInfoServiceStateFailed   SandboxInfoServiceState = "failed"
)

// SandboxInfoProtectionsIsolation is one of the values below. A newer server may have more.
type SandboxInfoProtectionsIsolation string

// The values of SandboxInfoProtectionsIsolation.
const (
	SandboxInfoProtectionsIsolationNamespace SandboxInfoProtectionsIsolation = "namespace"
	SandboxInfoProtectionsIsolationVm        SandboxInfoProtectionsIsolation = "vm"
)

// SandboxInfoProtectionsAccelerator is one of the values below. A newer server may have more.
type SandboxInfoProtectionsAccelerator string

// The values of SandboxInfoProtectionsAccelerator.
const (
	SandboxInfoProtectionsAcceleratorKvm       SandboxInfoProtectionsAccelerator = "kvm"
	SandboxInfoProtectionsAcceleratorEmulation SandboxInfoProtectionsAccelerator = "emulation"
)

// SandboxInfoProtectionsNetwork is one of the values below. A newer server may have more.
type SandboxInfoProtectionsNetwork string

// The values of SandboxInfoProtectionsNetwork.
const (
	SandboxInfoProtectionsNetworkEbpfGateway SandboxInfoProtectionsNetwork = "ebpf+gateway"
	SandboxInfoProtectionsNetworkGateway     SandboxInfoProtectionsNetwork = "gateway"
	SandboxInfoProtectionsNetworkNone        SandboxInfoProtectionsNetwork = "none"
)

// SandboxInfoProtectionsIds is one of the values below. A newer server may have more.
type SandboxInfoProtectionsIds string

// The values of SandboxInfoProtectionsIds.
const (
	SandboxInfoProtectionsIdsOwn    SandboxInfoProtectionsIds = "own"
	SandboxInfoProtectionsIdsShared SandboxInfoProtectionsIds = "shared"
	SandboxInfoProtectionsIdsSingle SandboxInfoProtectionsIds = "single"
)

// SandboxInfoProtectionsCpu is one of the values below. A newer server may have more.
type SandboxInfoProtectionsCpu string

// The values of SandboxInfoProtectionsCpu.
const (
	SandboxInfoProtectionsCpuCgroup   SandboxInfoProtectionsCpu = "cgroup"
	SandboxInfoProtectionsCpuAffinity SandboxInfoProtectionsCpu = "affinity"
)

// SandboxInfoProtectionsMemory is one of the values below. A newer server may have more.
type SandboxInfoProtectionsMemory string

// The values of SandboxInfoProtectionsMemory.
const (
	SandboxInfoProtectionsMemoryCgroup SandboxInfoProtectionsMemory = "cgroup"
	SandboxInfoProtectionsMemoryRlimit SandboxInfoProtectionsMemory = "rlimit"
)

// SandboxInfoProtectionsPids is one of the values below. A newer server may have more.
type SandboxInfoProtectionsPids string

// The values of SandboxInfoProtectionsPids.
const (
	SandboxInfoProtectionsPidsCgroup SandboxInfoProtectionsPids = "cgroup"
	SandboxInfoProtectionsPidsRlimit SandboxInfoProtectionsPids = "rlimit"
)

// SandboxInfoProtectionsDisk is one of the values below. A newer server may have more.
type SandboxInfoProtectionsDisk string

// The values of SandboxInfoProtectionsDisk.
const (
	SandboxInfoProtectionsDiskQuota   SandboxInfoProtectionsDisk = "quota"
	SandboxInfoProtectionsDiskWatched SandboxInfoProtectionsDisk = "watched"
)

// SandboxListSandboxIsolation is one of the values below. A newer server may have more.
type SandboxListSandboxIsolation string

// The values of SandboxListSandboxIsolation.
const (
	SandboxListSandboxIsolationNamespace SandboxListSandboxIsolation = "namespace"
	SandboxListSandboxIsolationVm        SandboxListSandboxIsolation = "vm"
)

// SandboxPrewarmIsolation is one of the values below. A newer server may have more.
type SandboxPrewarmIsolation string

// The values of SandboxPrewarmIsolation.
const (
	SandboxPrewarmIsolationNamespace SandboxPrewarmIsolation = "namespace"
	SandboxPrewarmIsolationVm        SandboxPrewarmIsolation = "vm"
)

// SandboxUpdateIsolation is one of the values below. A newer server may have more.
type SandboxUpdateIsolation string

// The values of SandboxUpdateIsolation.
const (
	SandboxUpdateIsolationNamespace SandboxUpdateIsolation = "namespace"
	SandboxUpdateIsolationVm        SandboxUpdateIsolation = "vm"
)

// ServiceCallStatus is one of the values below. A newer server may have more.
type ServiceCallStatus string

// The values of ServiceCallStatus.
const (
	ServiceCallStatusFinished ServiceCallStatus = "finished"
	ServiceCallStatusError    ServiceCallStatus = "error"
	ServiceCallStatusRunning  ServiceCallStatus = "running"
)

// TraceReadKind is one of the values below. A newer server may have more.
type TraceReadKind string

// The values of TraceReadKind.
const (
	TraceReadKindCreated    TraceReadKind = "created"
	TraceReadKindCloned     TraceReadKind = "cloned"
	TraceReadKindState      TraceReadKind = "state"
	TraceReadKindCall       TraceReadKind = "call"
	TraceReadKindExit       TraceReadKind = "exit"
	TraceReadKindChanges    TraceReadKind = "changes"
	TraceReadKindConnection TraceReadKind = "connection"
	TraceReadKindDenied     TraceReadKind = "denied"
	TraceReadKindSecret     TraceReadKind = "secret"
	TraceReadKindUnrecorded TraceReadKind = "unrecorded"
	TraceReadKindArchive    TraceReadKind = "archive"
	TraceReadKindWorkspace  TraceReadKind = "workspace"
	TraceReadKindDropped    TraceReadKind = "dropped"
)

// WorkspaceApplyChangeKind is one of the values below. A newer server may have more.
type WorkspaceApplyChangeKind string

// The values of WorkspaceApplyChangeKind.
const (
	WorkspaceApplyChangeKindAdded    WorkspaceApplyChangeKind = "added"
	WorkspaceApplyChangeKindModified WorkspaceApplyChangeKind = "modified"
	WorkspaceApplyChangeKindDeleted  WorkspaceApplyChangeKind = "deleted"
)

// CatalogImage is a part of a tool's result.
type CatalogImage struct {
	Name string `json:"name"`

	// Absent for host, as are the following
	Digest string `json:"digest,omitempty"`

	// Unpacked, with the layers that it shares
	SizeBytes *int64 `json:"size_bytes,omitempty"`

	// When it was last used, since the epoch
	UsedMs *int64 `json:"used_ms,omitempty"`

	InUse bool `json:"in_use,omitempty"`

	// It is the operator's, and so everyone's
	Shared bool `json:"shared,omitempty"`
}

// CatalogTemplatePool is a part of a tool's result.
type CatalogTemplatePool struct {
	Min *int64 `json:"min,omitempty"`

	Max *int64 `json:"max,omitempty"`

	Ready *int64 `json:"ready,omitempty"`

	Building *int64 `json:"building,omitempty"`

	// What the pool aims for now
	Target *int64 `json:"target,omitempty"`

	// Why the last one couldn't be made ahead
	Failure string `json:"failure,omitempty"`
}

// CatalogTemplate is a part of a tool's result.
type CatalogTemplate struct {
	Name string `json:"name"`

	// The latest
	Version int64 `json:"version"`

	Description string `json:"description,omitempty"`

	Created string `json:"created"`

	Image string `json:"image"`

	Docker bool `json:"docker"`

	Services []string `json:"services"`

	MCPServers []string `json:"mcp_servers"`

	Pool *CatalogTemplatePool `json:"pool,omitempty"`
}

// CatalogSnapshot is a part of a tool's result.
type CatalogSnapshot struct {
	// NAME:VERSION
	Snapshot string `json:"snapshot"`

	Name string `json:"name"`

	Version int64 `json:"version"`

	Created string `json:"created"`

	// The id of the sandbox that it was taken of
	Source string `json:"source"`

	// The default for a sandbox made from it
	Isolation CatalogSnapshotIsolation `json:"isolation,omitempty"`

	// An estimate, with what it shares
	SizeMB int64 `json:"size_mb"`

	// Whether it has processes too
	Memory bool `json:"memory,omitempty"`

	// What those take on the disk, beside size_mb
	MemorySizeMB *int64 `json:"memory_size_mb,omitempty"`

	// The default for a sandbox made from it
	DiskMB int64 `json:"disk_mb"`
}

// CatalogVolume is a part of a tool's result.
type CatalogVolume struct {
	Name string `json:"name"`

	Created string `json:"created"`

	// Absent if it couldn't be measured
	SizeMB *int64 `json:"size_mb,omitempty"`

	// Its quota
	DiskMB int64 `json:"disk_mb"`

	// The names of those that have it
	Sandboxes []string `json:"sandboxes"`
}

// CatalogPolicyLimits is a part of a tool's result.
type CatalogPolicyLimits struct {
	CPUs *float64 `json:"cpus,omitempty"`

	MemoryMB *int64 `json:"memory_mb,omitempty"`

	DiskMB *int64 `json:"disk_mb,omitempty"`

	PIDs *int64 `json:"pids,omitempty"`
}

// CatalogPolicyQuota is a part of a tool's result.
type CatalogPolicyQuota struct {
	Running *int64 `json:"running,omitempty"`

	Stored *int64 `json:"stored,omitempty"`
}

// CatalogPolicy is a part of a tool's result.
type CatalogPolicy struct {
	Name string `json:"name"`

	Allow []string `json:"allow"`

	Public bool `json:"public"`

	Docker bool `json:"docker,omitempty"`

	Isolation []CatalogPolicyIsolation `json:"isolation,omitempty"`

	Limits CatalogPolicyLimits `json:"limits"`

	Quota CatalogPolicyQuota `json:"quota"`
}

// CatalogResult is the result of the tool catalog.
type CatalogResult struct {
	Reply

	Images []CatalogImage `json:"images"`

	Templates []CatalogTemplate `json:"templates"`

	Snapshots []CatalogSnapshot `json:"snapshots"`

	Volumes []CatalogVolume `json:"volumes"`

	// The names that sandbox_create can be given
	Secrets []string `json:"secrets"`

	Policy CatalogPolicy `json:"policy"`

	// In a cluster: what may be left out, since a runner is down
	Warnings []string `json:"warnings,omitempty"`
}

// CatalogDeleteArguments are those of the tool catalog_delete.
type CatalogDeleteArguments struct {
	// Required.
	Kind CatalogDeleteKind `json:"kind"`

	// Required. For a snapshot, NAME deletes every version, and NAME:VERSION one
	Name string `json:"name"`
}

// CatalogDeleteResult is the result of the tool catalog_delete.
type CatalogDeleteResult struct {
	Reply

	// Empty if there was nothing to delete
	Deleted []string `json:"deleted"`

	// In a cluster: what may be left out, since a runner is down
	Warnings []string `json:"warnings,omitempty"`
}

// CodeRunArguments are those of the tool code_run.
type CodeRunArguments struct {
	Code string `json:"code,omitempty"`

	// Default python; without code, the running cell's
	Language CodeRunLanguage `json:"language,omitempty"`

	// Any name: each has its own variables. Default "default"
	Context string `json:"context,omitempty"`

	// First stop the running cell, keeping the variables
	Interrupt *bool `json:"interrupt,omitempty"`

	// First discard the variables
	Reset *bool `json:"reset,omitempty"`

	// Default 45
	WaitSeconds *float64 `json:"wait_seconds,omitempty"`

	// Then interrupt it
	TimeoutSeconds *float64 `json:"timeout_seconds,omitempty"`

	// Default 10000, at most 100000
	MaxBytes *int64 `json:"max_bytes,omitempty"`
}

// CodeRunTable is a part of a tool's result.
type CodeRunTable struct {
	Columns []string `json:"columns"`

	Rows [][]any `json:"rows"`

	TotalRows int64 `json:"total_rows"`

	TotalColumns int64 `json:"total_columns"`
}

// CodeRunError is a part of a tool's result.
type CodeRunError struct {
	Name string `json:"name"`

	Message string `json:"message"`

	Traceback string `json:"traceback"`
}

// Blocked is a part of a tool's result.
type Blocked struct {
	Host string `json:"host"`

	// 0 if the name was refused at its look-up
	Port int64 `json:"port"`
}

// CodeRunResult is the result of the tool code_run.
type CodeRunResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// This call's number, for sandbox_rollback
	Step *int64 `json:"step,omitempty"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	Context string `json:"context"`

	Language string `json:"language"`

	// `idle`: there was nothing to wait for. `died`: the variables are lost
	Status CodeRunStatus `json:"status"`

	// Its number in the context, as tracebacks show it. 0 if there is none, or it is not known
	Cell int64 `json:"cell"`

	// Present if the context is new, and had no variables before this call
	Fresh bool `json:"fresh,omitempty"`

	// Since the last call on the context
	Stdout string `json:"stdout"`

	Stderr string `json:"stderr"`

	// The last expression's value, as text
	Result string `json:"result,omitempty"`

	// The first rows of that value, if it is a table
	Table *CodeRunTable `json:"table,omitempty"`

	Error *CodeRunError `json:"error,omitempty"`

	// Present if there are pictures, which come as image blocks
	ImageCount *int64 `json:"image_count,omitempty"`

	// Some output is not shown
	Truncated bool `json:"truncated"`

	DurationMs int64 `json:"duration_ms"`

	// Present if there is more to know, or a next step
	Note string `json:"note,omitempty"`

	// What the sandbox was kept from reaching meanwhile. The note has the fix
	Blocked []Blocked `json:"blocked"`
}

// DesktopArguments are those of the tool desktop.
type DesktopArguments struct {
	// Required.
	Action DesktopAction `json:"action"`

	// Pixels from the left. Default: the pointer's
	X *int64 `json:"x,omitempty"`

	Y *int64 `json:"y,omitempty"`

	// Where a drag ends
	ToX *int64 `json:"to_x,omitempty"`

	ToY *int64 `json:"to_y,omitempty"`

	Button DesktopButton `json:"button,omitempty"`

	Direction DesktopDirection `json:"direction,omitempty"`

	// Clicks (2 is double), key repeats, or wheel notches (default 3)
	Count *int64 `json:"count,omitempty"`

	// To type
	Text string `json:"text,omitempty"`

	// Such as "Enter" or "ctrl+a Delete". Held during a mouse action
	Keys string `json:"keys,omitempty"`

	// Before the screenshot, for slow pages
	WaitSeconds *float64 `json:"wait_seconds,omitempty"`
}

// DesktopResult is the result of the tool desktop.
type DesktopResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// This call's number, for sandbox_rollback
	Step *int64 `json:"step,omitempty"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	// Of the screen and of the picture, in pixels
	Width int64 `json:"width"`

	Height int64 `json:"height"`

	// Where the pointer is. The picture doesn't show it
	X int64 `json:"x"`

	Y int64 `json:"y"`

	// The title of the window that has the keyboard. Empty if none has
	Window string `json:"window"`

	// False if the screen was still changing
	Settled bool `json:"settled"`

	// Present with the screenshot, which comes as an image block
	ImageCount *int64 `json:"image_count,omitempty"`

	// Present if there is more to know, or a next step
	Note string `json:"note,omitempty"`

	// What the sandbox was kept from reaching meanwhile. The note has the fix
	Blocked []Blocked `json:"blocked"`
}

// ExecArguments are those of the tool exec.
type ExecArguments struct {
	// Run by bash -c
	Command string `json:"command,omitempty"`

	// Instead of command: a program and its arguments, with no shell
	Argv []string `json:"argv"`

	Cwd string `json:"cwd,omitempty"`

	Env map[string]string `json:"env"`

	// Its whole input
	Stdin string `json:"stdin,omitempty"`

	// Name or uid
	User string `json:"user,omitempty"`

	// Use a login shell
	Login *bool `json:"login,omitempty"`

	// Give it a terminal, and keep its input open
	TTY *bool `json:"tty,omitempty"`

	// Any name, such as "main": commands that share it keep cwd and variables
	Shell string `json:"shell,omitempty"`

	// Return at once, and keep its input open. For servers
	Background *bool `json:"background,omitempty"`

	// Default 45
	WaitSeconds *float64 `json:"wait_seconds,omitempty"`

	// Then kill it and all it started. Default: no limit
	TimeoutSeconds *float64 `json:"timeout_seconds,omitempty"`

	// Of output; the middle is left out. Default 10000, at most 1000000
	MaxBytes *int64 `json:"max_bytes,omitempty"`
}

// ExecResult is the result of the tool exec.
type ExecResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// This call's number, for sandbox_rollback
	Step *int64 `json:"step,omitempty"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	// For process_read, process_write and process_kill
	Process string `json:"process"`

	Status ProcessStatus `json:"status"`

	// Absent while it runs; 128 plus the number if a signal ended it
	ExitCode *int64 `json:"exit_code,omitempty"`

	Stdout string `json:"stdout"`

	Stderr string `json:"stderr"`

	// Some output is not shown
	Truncated bool `json:"truncated"`

	// All that it has written
	TotalBytes int64 `json:"total_bytes"`

	// Where this read ended
	Cursor int64 `json:"cursor"`

	DurationMs int64 `json:"duration_ms"`

	// Present if this read passed over output that is no longer kept
	DroppedBytes *int64 `json:"dropped_bytes,omitempty"`

	// Present if NULs or invalid UTF-8 are shown as U+FFFD
	Replaced bool `json:"replaced,omitempty"`

	// Present if there is more to know, or a next step
	Note string `json:"note,omitempty"`

	// What the sandbox was kept from reaching meanwhile. The note has the fix
	Blocked []Blocked `json:"blocked"`
}

// FileEditArguments are those of the tool file_edit.
type FileEditArguments struct {
	// Required.
	Path string `json:"path"`

	// Required. Must occur once, unless replace_all
	OldText string `json:"old_text"`

	// Required.
	NewText string `json:"new_text"`

	ReplaceAll *bool `json:"replace_all,omitempty"`
}

// FileEditResult is the result of the tool file_edit.
type FileEditResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// This call's number, for sandbox_rollback
	Step *int64 `json:"step,omitempty"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	Path string `json:"path"`

	Replacements int64 `json:"replacements"`

	// Where the first match started
	Line int64 `json:"line"`

	// Of the whole file, in bytes
	Size int64 `json:"size"`

	// Present if the text was converted to the file's encoding
	Encoding string `json:"encoding,omitempty"`
}

// FileLinkArguments are those of the tool file_link.
type FileLinkArguments struct {
	// Default download
	Direction FileLinkDirection `json:"direction,omitempty"`

	// Uploads to a folder (end it in /) keep their names. Upload default /workspace/
	Path string `json:"path,omitempty"`

	// Instead of path: its output
	Process string `json:"process,omitempty"`

	// Step or snapshot: get a git patch since then
	Since string `json:"since,omitempty"`

	// Default 60, at most 43200
	ExpiresMinutes *float64 `json:"expires_minutes,omitempty"`

	// End all links like this one instead
	Revoke *bool `json:"revoke,omitempty"`
}

// FileLinkResult is the result of the tool file_link.
type FileLinkResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	// It opens as it is
	URL string `json:"url,omitempty"`

	// In UTC
	ExpiresAt string `json:"expires_at,omitempty"`

	// What is downloaded, or uploaded to
	Kind FileLinkKind `json:"kind,omitempty"`

	// That a download is saved under
	Name string `json:"name,omitempty"`

	// Of a file to download, in bytes
	Size *int64 `json:"size,omitempty"`

	// A command that uses the link
	Curl string `json:"curl,omitempty"`

	// What the link does
	Note string `json:"note,omitempty"`

	// With revoke: how many links it ended
	Revoked *int64 `json:"revoked,omitempty"`
}

// FileListArguments are those of the tool file_list.
type FileListArguments struct {
	// Default /workspace
	Path string `json:"path,omitempty"`

	// Such as *.py or src/**/*.{c,h}
	Glob string `json:"glob,omitempty"`

	// Default 1, or with glob 64 (the most)
	Depth *int64 `json:"depth,omitempty"`

	// Default 500, at most 10000
	MaxResults *int64 `json:"max_results,omitempty"`
}

// FileListEntry is a part of a tool's result.
type FileListEntry struct {
	// Begins with the path argument
	Path string `json:"path"`

	Type FileListEntryType `json:"type"`

	// Of a file, in bytes
	Size *int64 `json:"size,omitempty"`

	// Of a link
	Target string `json:"target,omitempty"`
}

// FileListResult is the result of the tool file_list.
type FileListResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	Entries []FileListEntry `json:"entries"`

	// There may be more; the note says why
	Truncated bool `json:"truncated"`

	// Present if there is more to know, or a next step
	Note string `json:"note,omitempty"`
}

// FileReadArguments are those of the tool file_read.
type FileReadArguments struct {
	// Required.
	Path string `json:"path"`

	// From 1
	StartLine *int64 `json:"start_line,omitempty"`

	// A count
	MaxLines *int64 `json:"max_lines,omitempty"`

	// In bytes; instead of start_line
	Offset *int64 `json:"offset,omitempty"`

	// Default 20000, at most 3000000
	MaxBytes *int64 `json:"max_bytes,omitempty"`

	// base64 for exact bytes
	Encoding FileReadEncoding `json:"encoding,omitempty"`
}

// FileReadResult is the result of the tool file_read.
type FileReadResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	Path string `json:"path"`

	// With the file's line endings, and without a BOM. Empty for a picture
	Content string `json:"content"`

	// Of the whole file, in bytes
	Size int64 `json:"size"`

	// The file goes on after this content
	Truncated bool `json:"truncated"`

	// base64, or the file's own: utf-8, utf-16le, windows-1252 and so on
	Encoding string `json:"encoding,omitempty"`

	// Present if the file has a byte order mark
	BOM bool `json:"bom,omitempty"`

	// Those in this content
	LineEnding FileReadLineEnding `json:"line_ending,omitempty"`

	// Present if NULs or invalid bytes are shown as U+FFFD
	Replaced bool `json:"replaced,omitempty"`

	// Present for a picture, which comes as an image block
	MIMEType string `json:"mime_type,omitempty"`

	// Where the content starts in the file
	Offset *int64 `json:"offset,omitempty"`

	// Absent when reading from an offset
	StartLine *int64 `json:"start_line,omitempty"`

	EndLine *int64 `json:"end_line,omitempty"`

	// If truncated: the offset to go on with
	NextOffset *int64 `json:"next_offset,omitempty"`

	// If truncated after a numbered line: the start_line to go on with
	NextLine *int64 `json:"next_line,omitempty"`

	// Present if there is more to know, or a next step
	Note string `json:"note,omitempty"`
}

// FileSearchArguments are those of the tool file_search.
type FileSearchArguments struct {
	// Required.
	Pattern string `json:"pattern"`

	// Default /workspace
	Path string `json:"path,omitempty"`

	// Such as *.{c,h}
	Glob string `json:"glob,omitempty"`

	IgnoreCase *bool `json:"ignore_case,omitempty"`

	// No regex
	Literal *bool `json:"literal,omitempty"`

	// Lines around, at most 10
	Context *int64 `json:"context,omitempty"`

	// Default 100, at most 5000
	MaxResults *int64 `json:"max_results,omitempty"`
}

// FileSearchMatch is a part of a tool's result.
type FileSearchMatch struct {
	// Begins with the path argument
	Path string `json:"path"`

	// From 1
	Line int64 `json:"line"`

	// Of a long line, the 300 bytes around the match
	Text string `json:"text"`

	// Context that no earlier match holds
	Before []string `json:"before,omitempty"`

	// Context, up to the next match
	After []string `json:"after,omitempty"`
}

// FileSearchResult is the result of the tool file_search.
type FileSearchResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	Matches []FileSearchMatch `json:"matches"`

	// There may be more; the note says why
	Truncated bool `json:"truncated"`

	// Present if there is more to know, or a next step
	Note string `json:"note,omitempty"`
}

// FileWriteArguments are those of the tool file_write.
type FileWriteArguments struct {
	// Required.
	Path string `json:"path"`

	// Required.
	Content string `json:"content"`

	// Of content. Default text
	Encoding FileWriteEncoding `json:"encoding,omitempty"`

	// Octal, such as "755"
	Mode string `json:"mode,omitempty"`

	Append *bool `json:"append,omitempty"`
}

// FileWriteResult is the result of the tool file_write.
type FileWriteResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// This call's number, for sandbox_rollback
	Step *int64 `json:"step,omitempty"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	Path string `json:"path"`

	// Of the whole file, in bytes
	Size int64 `json:"size"`

	// In octal
	Mode string `json:"mode"`

	Created bool `json:"created"`

	// Present if the text was converted to the file's encoding
	Encoding string `json:"encoding,omitempty"`
}

// ImageBuildArguments are those of the tool image_build.
type ImageBuildArguments struct {
	// Required.
	Name string `json:"name"`

	// Its text
	Dockerfile string `json:"dockerfile,omitempty"`

	// The context: a folder in sandbox
	Path string `json:"path,omitempty"`

	// In path. Default Dockerfile
	File string `json:"file,omitempty"`

	Args map[string]string `json:"args"`

	Target string `json:"target,omitempty"`

	WaitSeconds *float64 `json:"wait_seconds,omitempty"`
}

// ImageBuildResult is the result of the tool image_build.
type ImageBuildResult struct {
	Reply

	// Its name
	Image string `json:"image"`

	// A build that fails is an error
	Status ImageBuildStatus `json:"status"`

	// Once it is built
	Digest string `json:"digest,omitempty"`

	// While it is building: the present step, and its last lines
	Log string `json:"log,omitempty"`

	// With path: the id of the context's sandbox
	Sandbox string `json:"sandbox,omitempty"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`
}

// PreviewLinkArguments are those of the tool preview_link.
type PreviewLinkArguments struct {
	// Required. Where it listens, on any address
	Port int64 `json:"port"`

	// The page to open. Default /
	Path string `json:"path,omitempty"`

	// Default 480, at most 43200
	ExpiresMinutes *float64 `json:"expires_minutes,omitempty"`

	// End all links to this port instead
	Revoke *bool `json:"revoke,omitempty"`
}

// PreviewLinkResult is the result of the tool preview_link.
type PreviewLinkResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	// It opens as it is
	URL string `json:"url,omitempty"`

	// The URL's, to send as X-Paddock-Token instead
	Token string `json:"token,omitempty"`

	// In UTC
	ExpiresAt string `json:"expires_at,omitempty"`

	// Whether something listens there now
	Listening bool `json:"listening,omitempty"`

	// If not, the ports that something listens on
	Ports []int64 `json:"ports,omitempty"`

	// With revoke: how many links it ended
	Revoked *int64 `json:"revoked,omitempty"`
}

// ProcessKillArguments are those of the tool process_kill.
type ProcessKillArguments struct {
	// Required. From exec
	Process string `json:"process"`

	// Name or number. Default: TERM, then KILL after 2 s
	Signal string `json:"signal,omitempty"`
}

// ProcessKillResult is the result of the tool process_kill.
type ProcessKillResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// This call's number, for sandbox_rollback
	Step *int64 `json:"step,omitempty"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	Process string `json:"process"`

	Status ProcessStatus `json:"status"`

	// Absent while it runs
	ExitCode *int64 `json:"exit_code,omitempty"`

	// How many processes got the signal
	Signalled int64 `json:"signalled"`
}

// ProcessReadArguments are those of the tool process_read.
type ProcessReadArguments struct {
	// Required. From exec
	Process string `json:"process"`

	// Page from here; 0 is the start. Default: what is unread
	Cursor *int64 `json:"cursor,omitempty"`

	// Default 0.5, or 45 with wait_for
	WaitSeconds *float64 `json:"wait_seconds,omitempty"`

	// Plain text
	WaitFor string `json:"wait_for,omitempty"`

	// Default 10000, at most 1000000
	MaxBytes *int64 `json:"max_bytes,omitempty"`
}

// ProcessReadResult is the result of the tool process_read.
type ProcessReadResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	// For process_read, process_write and process_kill
	Process string `json:"process"`

	Status ProcessStatus `json:"status"`

	// Absent while it runs; 128 plus the number if a signal ended it
	ExitCode *int64 `json:"exit_code,omitempty"`

	Stdout string `json:"stdout"`

	Stderr string `json:"stderr"`

	// Some output is not shown
	Truncated bool `json:"truncated"`

	// All that it has written
	TotalBytes int64 `json:"total_bytes"`

	// Where this read ended
	Cursor int64 `json:"cursor"`

	DurationMs int64 `json:"duration_ms"`

	// Present if this read passed over output that is no longer kept
	DroppedBytes *int64 `json:"dropped_bytes,omitempty"`

	// Present if NULs or invalid UTF-8 are shown as U+FFFD
	Replaced bool `json:"replaced,omitempty"`

	// Present if there is more to know, or a next step
	Note string `json:"note,omitempty"`

	// With wait_for: whether it appeared
	Matched bool `json:"matched,omitempty"`

	// What the sandbox was kept from reaching meanwhile. The note has the fix
	Blocked []Blocked `json:"blocked"`
}

// ProcessWriteArguments are those of the tool process_write.
type ProcessWriteArguments struct {
	// Required. From exec
	Process string `json:"process"`

	Input string `json:"input,omitempty"`

	// Then end its input
	Close *bool `json:"close,omitempty"`

	// Resize its terminal
	Rows *int64 `json:"rows,omitempty"`

	Cols *int64 `json:"cols,omitempty"`
}

// ProcessWriteResult is the result of the tool process_write.
type ProcessWriteResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// This call's number, for sandbox_rollback
	Step *int64 `json:"step,omitempty"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	Process string `json:"process"`

	WrittenBytes int64 `json:"written_bytes"`

	Closed bool `json:"closed"`
}

// SandboxControlArguments are those of the tool sandbox_control.
type SandboxControlArguments struct {
	// Required.
	Action SandboxControlAction `json:"action"`

	// With pause, for a VM: frees its memory, and outlasts a reboot
	ToDisk *bool `json:"to_disk,omitempty"`
}

// SandboxControlResult is the result of the tool sandbox_control.
type SandboxControlResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	// Present if it is paused to disk
	OnDisk bool `json:"on_disk,omitempty"`

	State SandboxState `json:"state"`
}

// SandboxCreateVolume is a part of a tool's arguments.
type SandboxCreateVolume struct {
	// Required.
	Name string `json:"name"`

	// Required.
	Path string `json:"path"`

	ReadOnly *bool `json:"read_only,omitempty"`

	// Sets its quota. Default 3072
	DiskMB *int64 `json:"disk_mb,omitempty"`
}

// SandboxCreateArguments are those of the tool sandbox_create.
type SandboxCreateArguments struct {
	Name string `json:"name,omitempty"`

	// Such as python:3.12, or "host": this machine's programs
	Image string `json:"image,omitempty"`

	// A machine with services: see catalog
	Template string `json:"template,omitempty"`

	// vm has its own kernel
	Isolation SandboxCreateIsolation `json:"isolation,omitempty"`

	// Run Docker in it
	Docker *bool `json:"docker,omitempty"`

	// Start from NAME (the latest) or NAME:VERSION
	Snapshot string `json:"snapshot,omitempty"`

	// false: only the snapshot's files
	Memory *bool `json:"memory,omitempty"`

	// Copy this sandbox's files at source_step
	Source string `json:"source,omitempty"`

	SourceStep *int64 `json:"source_step,omitempty"`

	// Shareable folders that outlive it, made on first use
	Volumes []SandboxCreateVolume `json:"volumes"`

	// For every command
	Env map[string]string `json:"env"`

	Labels map[string]string `json:"labels"`

	// Fractions work. Default 1
	CPUs *float64 `json:"cpus,omitempty"`

	// At least 16. Default 1024
	MemoryMB *int64 `json:"memory_mb,omitempty"`

	// At least 16. Default 3072
	DiskMB *int64 `json:"disk_mb,omitempty"`

	// Processes and threads. Default 1024
	PIDs *int64 `json:"pids,omitempty"`

	// Checkpoint each step. Default true
	Undo *bool `json:"undo,omitempty"`

	// Keep its HTTP(S) responses, for playback
	Record *bool `json:"record,omitempty"`

	// Id of a recorded sandbox, even deleted: that answers, not the network
	Playback string `json:"playback,omitempty"`

	// Stop when idle this long, keeping files; 0 is never. Default 15
	AutoStopMinutes *float64 `json:"auto_stop_minutes,omitempty"`

	// Archive this long after a stop; 0 is never. Default 7 days
	AutoArchiveMinutes *float64 `json:"auto_archive_minutes,omitempty"`

	// Delete this long after a stop. Default 0: never
	AutoDeleteMinutes *float64 `json:"auto_delete_minutes,omitempty"`

	// Delete this long after creation, busy or not. Default 0: never
	TTLMinutes *float64 `json:"ttl_minutes,omitempty"`

	// Git URL to clone into /workspace
	Repo string `json:"repo,omitempty"`

	// Branch, tag or commit
	Ref string `json:"ref,omitempty"`

	// Only these hosts, such as *.example.org:443; [] is no network. Default: the policy's
	Allow []string `json:"allow"`

	// Names of the operator's secrets
	Secrets []string `json:"secrets"`
}

// SandboxCreateResult is the result of the tool sandbox_create.
type SandboxCreateResult struct {
	Reply

	// Its id
	Sandbox string `json:"sandbox"`

	// Its id, if it was given none
	Name string `json:"name"`

	State SandboxState `json:"state"`

	// It was made ahead
	Warm bool `json:"warm"`

	// Protections that this host can't give, and other things to know
	Warnings []string `json:"warnings"`
}

// SandboxDeleteArguments are those of the tool sandbox_delete.
type SandboxDeleteArguments struct {
	Labels map[string]string `json:"labels"`

	// Even with changes that the user's project lacks
	Force *bool `json:"force,omitempty"`
}

// SandboxDeleteResult is the result of the tool sandbox_delete.
type SandboxDeleteResult struct {
	Reply

	// Its id, or what was asked for if there is none; absent with labels
	Sandbox string `json:"sandbox,omitempty"`

	// The ids of those that this call deleted
	Deleted []string `json:"deleted"`

	// In a cluster: what may be left out, since a runner is down
	Warnings []string `json:"warnings,omitempty"`
}

// SandboxDiffArguments are those of the tool sandbox_diff.
type SandboxDiffArguments struct {
	// Step or snapshot. Default 0: creation
	Since string `json:"since,omitempty"`

	// A step
	Until *int64 `json:"until,omitempty"`

	// A file or folder
	Path string `json:"path,omitempty"`

	// Default 20000
	MaxBytes *int64 `json:"max_bytes,omitempty"`
}

// SandboxDiffChange is a part of a tool's result.
type SandboxDiffChange struct {
	Path string `json:"path"`

	Kind SandboxDiffChangeKind `json:"kind"`

	Type SandboxDiffChangeType `json:"type"`
}

// SandboxDiffResult is the result of the tool sandbox_diff.
type SandboxDiffResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// By absolute path. Without path: those in /workspace, then all others
	Changes []SandboxDiffChange `json:"changes"`

	// How many changes there are, listed or not
	Total int64 `json:"total"`

	// In git's format. Binary files are only named
	Patch string `json:"patch"`

	// What the patch's names are relative to
	PatchRoot string `json:"patch_root"`

	// The list or the patch is incomplete
	Truncated bool `json:"truncated"`

	Warnings []string `json:"warnings,omitempty"`
}

// SandboxForkArguments are those of the tool sandbox_fork.
type SandboxForkArguments struct {
	// Up to 100. Default 1
	Count *int64 `json:"count,omitempty"`

	// Running processes too. Needs isolation vm
	Memory *bool `json:"memory,omitempty"`
}

// SandboxForkResult is the result of the tool sandbox_fork.
type SandboxForkResult struct {
	Reply

	// The source's id
	Sandbox string `json:"sandbox"`

	// The forks' ids
	Sandboxes []string `json:"sandboxes"`
}

// SandboxInfoService is a part of a tool's result.
type SandboxInfoService struct {
	Name string `json:"name"`

	State SandboxInfoServiceState `json:"state"`

	// For process_read, which shows its log
	Process string `json:"process,omitempty"`

	Restarts int64 `json:"restarts"`
}

// Limits is a part of a tool's result.
type Limits struct {
	CPUs float64 `json:"cpus"`

	MemoryMB int64 `json:"memory_mb"`

	DiskMB int64 `json:"disk_mb"`

	PIDs int64 `json:"pids"`
}

// SandboxInfoVolume is a part of a tool's result.
type SandboxInfoVolume struct {
	Name string `json:"name,omitempty"`

	Path string `json:"path,omitempty"`

	ReadOnly bool `json:"read_only,omitempty"`
}

// SandboxInfoUsage is a part of a tool's result.
type SandboxInfoUsage struct {
	CPUSeconds *float64 `json:"cpu_seconds,omitempty"`

	MemoryMB *float64 `json:"memory_mb,omitempty"`

	// Its files and its history
	DiskMB *float64 `json:"disk_mb,omitempty"`

	// What only checkpoints still have
	HistoryMB *float64 `json:"history_mb,omitempty"`

	Processes *int64 `json:"processes,omitempty"`
}

// SandboxInfoProcess is a part of a tool's result.
type SandboxInfoProcess struct {
	Process string `json:"process"`

	Command string `json:"command"`

	Status ProcessStatus `json:"status"`

	ExitCode *int64 `json:"exit_code,omitempty"`

	DurationMs int64 `json:"duration_ms"`
}

// SandboxInfoProtections is a part of a tool's result.
type SandboxInfoProtections struct {
	Isolation SandboxInfoProtectionsIsolation `json:"isolation,omitempty"`

	// A VM's
	Accelerator SandboxInfoProtectionsAccelerator `json:"accelerator,omitempty"`

	Network SandboxInfoProtectionsNetwork `json:"network,omitempty"`

	Seccomp bool `json:"seccomp,omitempty"`

	// Whether it may make containers, for which its seccomp filter is wider
	Nesting bool `json:"nesting,omitempty"`

	// Whether its user ids are its alone, shared with the owner's other sandboxes, or one id
	IDs SandboxInfoProtectionsIds `json:"ids,omitempty"`

	CPU SandboxInfoProtectionsCpu `json:"cpu,omitempty"`

	Memory SandboxInfoProtectionsMemory `json:"memory,omitempty"`

	PIDs SandboxInfoProtectionsPids `json:"pids,omitempty"`

	Disk SandboxInfoProtectionsDisk `json:"disk,omitempty"`
}

// SandboxInfoResult is the result of the tool sandbox_info.
type SandboxInfoResult struct {
	Reply

	// Its id
	Sandbox string `json:"sandbox"`

	Name string `json:"name"`

	State SandboxState `json:"state"`

	// Present if it is paused to disk
	OnDisk bool `json:"on_disk,omitempty"`

	Isolation SandboxInfoIsolation `json:"isolation,omitempty"`

	Labels map[string]string `json:"labels"`

	// The folder that it has a copy of
	Workspace string `json:"workspace,omitempty"`

	// RFC 3339
	Created string `json:"created"`

	Image string `json:"image"`

	// Of its OCI image, which it keeps whatever becomes of the name
	Digest string `json:"digest,omitempty"`

	// NAME:VERSION
	Template string `json:"template,omitempty"`

	// In a cluster: the machine that has it
	Runner string `json:"runner,omitempty"`

	// Where commands and relative paths start
	Workdir string `json:"workdir,omitempty"`

	Docker bool `json:"docker,omitempty"`

	// Empty while it is stopped
	Services []SandboxInfoService `json:"services,omitempty"`

	// For service_call
	MCPServers []string `json:"mcp_servers,omitempty"`

	Limits Limits `json:"limits"`

	AutoStopMinutes float64 `json:"auto_stop_minutes"`

	AutoArchiveMinutes float64 `json:"auto_archive_minutes"`

	AutoDeleteMinutes float64 `json:"auto_delete_minutes"`

	TTLMinutes float64 `json:"ttl_minutes"`

	Volumes []SandboxInfoVolume `json:"volumes,omitempty"`

	Undo bool `json:"undo,omitempty"`

	// The latest
	Step *int64 `json:"step,omitempty"`

	// Beside step 0, the oldest that sandbox_rollback can return to; 0 if there is no other
	OldestStep *int64 `json:"oldest_step,omitempty"`

	// Each is absent where it can't be measured now
	Usage SandboxInfoUsage `json:"usage"`

	// Running commands, then the latest that ended
	Processes []SandboxInfoProcess `json:"processes"`

	// TCP ports that something listens on
	Ports []int64 `json:"ports"`

	// What enforces each
	Protections SandboxInfoProtections `json:"protections"`

	// Protections that this host can't give, and other things to know
	Warnings []string `json:"warnings"`

	// The name of the one that it is held to
	Policy string `json:"policy"`

	// What it may reach. The policy's deny rules still win
	Allow []string `json:"allow"`

	// It may also reach every public address
	Public bool `json:"public"`

	Secrets []string `json:"secrets"`

	// The latest that it was kept from reaching
	Blocked []Blocked `json:"blocked"`
}

// SandboxListArguments are those of the tool sandbox_list.
type SandboxListArguments struct {
	// Only those that have all of these
	Labels map[string]string `json:"labels"`

	// From the last page
	Cursor string `json:"cursor,omitempty"`
}

// SandboxListSandbox is a part of a tool's result.
type SandboxListSandbox struct {
	// Its id
	Sandbox string `json:"sandbox"`

	Name string `json:"name"`

	State SandboxState `json:"state"`

	// Present if it is paused to disk
	OnDisk bool `json:"on_disk,omitempty"`

	Isolation SandboxListSandboxIsolation `json:"isolation,omitempty"`

	Labels map[string]string `json:"labels"`

	// The folder that it has a copy of
	Workspace string `json:"workspace,omitempty"`

	// RFC 3339
	Created string `json:"created"`
}

// SandboxListResult is the result of the tool sandbox_list.
type SandboxListResult struct {
	Reply

	Sandboxes []SandboxListSandbox `json:"sandboxes"`

	// Present if there are more
	Cursor string `json:"cursor,omitempty"`

	// In a cluster: what may be left out, since a runner is down
	Warnings []string `json:"warnings,omitempty"`
}

// SandboxPrewarmArguments are those of the tool sandbox_prewarm.
type SandboxPrewarmArguments struct {
	Template string `json:"template,omitempty"`

	Image string `json:"image,omitempty"`

	Isolation SandboxPrewarmIsolation `json:"isolation,omitempty"`

	Docker *bool `json:"docker,omitempty"`

	// Default 1. Repeats don't add up
	Count *int64 `json:"count,omitempty"`
}

// SandboxPrewarmResult is the result of the tool sandbox_prewarm.
type SandboxPrewarmResult struct {
	Reply

	// How many are ready now
	Ready int64 `json:"ready"`

	// count, or less if the pool may not keep so many
	Expected int64 `json:"expected"`

	// The image has to be pulled first
	Pulling bool `json:"pulling"`

	Warnings []string `json:"warnings"`
}

// SandboxRollbackArguments are those of the tool sandbox_rollback.
type SandboxRollbackArguments struct {
	// To undo step N, give N-1. 0 is creation
	Step *int64 `json:"step,omitempty"`

	// NAME or NAME:VERSION
	Snapshot string `json:"snapshot,omitempty"`
}

// SandboxRollbackEnded is a part of a tool's result.
type SandboxRollbackEnded struct {
	Process string `json:"process"`

	Command string `json:"command"`
}

// SandboxRollbackResult is the result of the tool sandbox_rollback.
type SandboxRollbackResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// The rollback's own
	Step int64 `json:"step"`

	// Roll back to this to undo the rollback
	UndoStep int64 `json:"undo_step"`

	// The commands that were still running
	Ended []SandboxRollbackEnded `json:"ended"`

	// All processes that it ended, also those that finished commands had left
	EndedCount int64 `json:"ended_count"`

	Warnings []string `json:"warnings,omitempty"`
}

// SandboxUpdateArguments are those of the tool sandbox_update.
type SandboxUpdateArguments struct {
	// Replaces them all
	Labels map[string]string `json:"labels"`

	// Fractions work
	CPUs *float64 `json:"cpus,omitempty"`

	// At least 16
	MemoryMB *int64 `json:"memory_mb,omitempty"`

	// At least 16
	DiskMB *int64 `json:"disk_mb,omitempty"`

	// Most processes and threads
	PIDs *int64 `json:"pids,omitempty"`

	// A checkpoint after each step. Default true
	Undo *bool `json:"undo,omitempty"`

	// Stop after this long idle, keeping files; 0 is never
	AutoStopMinutes *float64 `json:"auto_stop_minutes,omitempty"`

	// Archive this long after a stop; 0 is never
	AutoArchiveMinutes *float64 `json:"auto_archive_minutes,omitempty"`

	// Delete this long after a stop; 0 is never
	AutoDeleteMinutes *float64 `json:"auto_delete_minutes,omitempty"`

	// Delete this long after creation, busy or not; 0 is never
	TTLMinutes *float64 `json:"ttl_minutes,omitempty"`

	// Replaces its hosts; [] is no network
	Allow []string `json:"allow"`

	// Replaces their names
	Secrets []string `json:"secrets"`
}

// SandboxUpdateResult is the result of the tool sandbox_update.
type SandboxUpdateResult struct {
	Reply

	// Its id
	Sandbox string `json:"sandbox"`

	Name string `json:"name"`

	State SandboxState `json:"state"`

	// Present if it is paused to disk
	OnDisk bool `json:"on_disk,omitempty"`

	Isolation SandboxUpdateIsolation `json:"isolation,omitempty"`

	Labels map[string]string `json:"labels"`

	// The folder that it has a copy of
	Workspace string `json:"workspace,omitempty"`

	// RFC 3339
	Created string `json:"created"`

	Image string `json:"image"`

	Limits Limits `json:"limits"`

	AutoStopMinutes float64 `json:"auto_stop_minutes"`

	AutoArchiveMinutes float64 `json:"auto_archive_minutes"`

	AutoDeleteMinutes float64 `json:"auto_delete_minutes"`

	TTLMinutes float64 `json:"ttl_minutes"`

	// The name of the one that it is held to
	Policy string `json:"policy"`

	// What it may reach. The policy's deny rules still win
	Allow []string `json:"allow"`

	// It may also reach every public address
	Public bool `json:"public"`

	Secrets []string `json:"secrets"`
}

// ServiceCallArguments are those of the tool service_call.
type ServiceCallArguments struct {
	Service string `json:"service,omitempty"`

	Tool string `json:"tool,omitempty"`

	Arguments map[string]any `json:"arguments"`

	// Instead of tool: a running call to wait for
	Call string `json:"call,omitempty"`

	// Default 45
	WaitSeconds *float64 `json:"wait_seconds,omitempty"`

	// Default 50000
	MaxBytes *int64 `json:"max_bytes,omitempty"`
}

// ServiceCallResult is the result of the tool service_call.
type ServiceCallResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// This call's number, for sandbox_rollback
	Step *int64 `json:"step,omitempty"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// With restarted: what else to know
	Warnings []string `json:"warnings,omitempty"`

	// Without `service`: their names
	Services []string `json:"services,omitempty"`

	Service string `json:"service,omitempty"`

	// `error`: the tool said so, and `text` has its words
	Status ServiceCallStatus `json:"status,omitempty"`

	// While it runs: what to wait for
	Call string `json:"call,omitempty"`

	// Without `tool`: each has `name`, and `description` and `inputSchema` if there is room
	Tools []map[string]any `json:"tools,omitempty"`

	// Without `tool`: the server's own
	Instructions string `json:"instructions,omitempty"`

	// The tool's text blocks, and words for the others
	Text string `json:"text,omitempty"`

	// The tool's `structuredContent`, if it fits `max_bytes`
	Structured any `json:"structured,omitempty"`

	// Present if there are pictures, which come as image blocks
	ImageCount *int64 `json:"image_count,omitempty"`

	// Some output is not shown
	Truncated bool `json:"truncated,omitempty"`

	// Present if there is more to know, or a next step
	Note string `json:"note,omitempty"`

	// What the sandbox was kept from reaching meanwhile. The note has the fix
	Blocked []Blocked `json:"blocked,omitempty"`
}

// SnapshotCreateArguments are those of the tool snapshot_create.
type SnapshotCreateArguments struct {
	// A taken one gets a new version. Default: the sandbox's
	Name string `json:"name,omitempty"`

	// Running processes too. Needs isolation vm
	Memory *bool `json:"memory,omitempty"`
}

// SnapshotCreateResult is the result of the tool snapshot_create.
type SnapshotCreateResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// NAME:VERSION
	Snapshot string `json:"snapshot"`

	Name string `json:"name"`

	Version int64 `json:"version"`
}

// TraceReadArguments are those of the tool trace_read.
type TraceReadArguments struct {
	// From the last page
	Cursor string `json:"cursor,omitempty"`

	Kind TraceReadKind `json:"kind,omitempty"`

	// Default 20000
	MaxBytes *int64 `json:"max_bytes,omitempty"`
}

// TraceReadEvent is a part of a tool's result.
type TraceReadEvent struct {
	Step int64 `json:"step"`

	Kind string `json:"kind"`

	Time string `json:"time"`
}

// TraceReadResult is the result of the tool trace_read.
type TraceReadResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// With kind, only those and dropped ones. schemas/trace.json has their members
	Events []TraceReadEvent `json:"events"`

	// Where the next page starts, now or later
	Cursor string `json:"cursor"`

	// Whether that page is there already
	More bool `json:"more"`

	// Why the latest events are missing
	Warning string `json:"warning,omitempty"`
}

// WorkspaceApplyArguments are those of the tool workspace_apply.
type WorkspaceApplyArguments struct {
	// Only these files and folders. Default: all
	Paths []string `json:"paths"`
}

// WorkspaceApplyChange is a part of a tool's result.
type WorkspaceApplyChange struct {
	Path string `json:"path"`

	Kind WorkspaceApplyChangeKind `json:"kind"`
}

// WorkspaceApplyResult is the result of the tool workspace_apply.
type WorkspaceApplyResult struct {
	Reply

	// The sandbox's id
	Sandbox string `json:"sandbox"`

	// Present if its processes were lost since the last call
	Restarted bool `json:"restarted,omitempty"`

	// The first 1,000 that were written
	Changes []WorkspaceApplyChange `json:"changes"`

	// How many were
	Total *int64 `json:"total,omitempty"`

	// Left alone, since the user changed them too
	Conflicts []any `json:"conflicts"`

	// Left for the user, since their machine would run them
	Held []any `json:"held,omitempty"`

	// Left alone, since git ignores them or they can't be written
	Skipped []any `json:"skipped,omitempty"`
}
