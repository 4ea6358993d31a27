// Code generated from schemas/tools by generate.py. DO NOT EDIT.

package paddock

import "context"

// Version is that of the Paddock that this was made for.
const Version = "0.1.0"

// Catalog calls the tool catalog. List your images, templates, snapshots, volumes, the names of
// your secrets, and your policy.
func (c *Client) Catalog(ctx context.Context) (*CatalogResult, error) {
	return typed[CatalogResult](c.Call(ctx, "catalog", nil))
}

// CatalogDelete calls the tool catalog_delete. Delete a snapshot or a volume for good.
// Sandboxes made from a snapshot keep their files. A volume that a sandbox has is refused.
func (c *Client) CatalogDelete(ctx context.Context, arguments *CatalogDeleteArguments) (*CatalogDeleteResult, error) {
	return typed[CatalogDeleteResult](c.Call(ctx, "catalog_delete", arguments))
}

// CodeRun calls the tool code_run. Run Python, JavaScript or TypeScript as in a notebook:
// variables last between calls. Returns the last value, and charts as images. Without code,
// waits for a running cell.
func (s *Sandbox) CodeRun(ctx context.Context, arguments *CodeRunArguments) (*CodeRunResult, error) {
	return typed[CodeRunResult](s.Call(ctx, "code_run", arguments))
}

// Desktop calls the tool desktop. See and use the screen of a sandbox made from the desktop
// template. Each action returns a screenshot, once the screen has settled.
func (s *Sandbox) Desktop(ctx context.Context, arguments *DesktopArguments) (*DesktopResult, error) {
	return typed[DesktopResult](s.Call(ctx, "desktop", arguments))
}

// Exec calls the tool exec. Run a command in a Linux sandbox, as root in /workspace. If it
// outlasts wait_seconds it goes on, with status "running".
func (s *Sandbox) Exec(ctx context.Context, arguments *ExecArguments) (*ExecResult, error) {
	return typed[ExecResult](s.Call(ctx, "exec", arguments))
}

// FileEdit calls the tool file_edit. Replace exact text in a file. Keeps its encoding and line
// endings.
func (s *Sandbox) FileEdit(ctx context.Context, arguments *FileEditArguments) (*FileEditResult, error) {
	return typed[FileEditResult](s.Call(ctx, "file_edit", arguments))
}

// FileLink calls the tool file_link. Get a URL for the user to download a file, folder (as tar)
// or log, or to upload files, of any size. For a browser or curl.
func (s *Sandbox) FileLink(ctx context.Context, arguments *FileLinkArguments) (*FileLinkResult, error) {
	return typed[FileLinkResult](s.Call(ctx, "file_link", arguments))
}

// FileList calls the tool file_list. List a folder, or find files by glob.
func (s *Sandbox) FileList(ctx context.Context, arguments *FileListArguments) (*FileListResult, error) {
	return typed[FileListResult](s.Call(ctx, "file_list", arguments))
}

// FileRead calls the tool file_read. Read a text file in any common encoding, or view a
// picture.
func (s *Sandbox) FileRead(ctx context.Context, arguments *FileReadArguments) (*FileReadResult, error) {
	return typed[FileReadResult](s.Call(ctx, "file_read", arguments))
}

// FileSearch calls the tool file_search. Find lines in text files by regex (PCRE). Skips .git
// and node_modules.
func (s *Sandbox) FileSearch(ctx context.Context, arguments *FileSearchArguments) (*FileSearchResult, error) {
	return typed[FileSearchResult](s.Call(ctx, "file_search", arguments))
}

// FileWrite calls the tool file_write. Create or replace a file, making its folders. Relative
// paths start at /workspace.
func (s *Sandbox) FileWrite(ctx context.Context, arguments *FileWriteArguments) (*FileWriteResult, error) {
	return typed[FileWriteResult](s.Call(ctx, "file_write", arguments))
}

// ImageBuild calls the tool image_build. Build an image for sandbox_create from a Dockerfile.
// If still building, call again with only name.
func (c *Client) ImageBuild(ctx context.Context, arguments *ImageBuildArguments) (*ImageBuildResult, error) {
	return typed[ImageBuildResult](c.Call(ctx, "image_build", arguments))
}

// ImageBuild calls the tool image_build. Build an image for sandbox_create from a Dockerfile.
// If still building, call again with only name.
func (s *Sandbox) ImageBuild(ctx context.Context, arguments *ImageBuildArguments) (*ImageBuildResult, error) {
	return typed[ImageBuildResult](s.Call(ctx, "image_build", arguments))
}

// PreviewLink calls the tool preview_link. Get a URL at which the user's browser reaches a
// server that runs in the sandbox.
func (s *Sandbox) PreviewLink(ctx context.Context, arguments *PreviewLinkArguments) (*PreviewLinkResult, error) {
	return typed[PreviewLinkResult](s.Call(ctx, "preview_link", arguments))
}

// ProcessKill calls the tool process_kill. Signal a command and all that it started.
func (s *Sandbox) ProcessKill(ctx context.Context, arguments *ProcessKillArguments) (*ProcessKillResult, error) {
	return typed[ProcessKillResult](s.Call(ctx, "process_kill", arguments))
}

// ProcessRead calls the tool process_read. Get a command's status and new output. Waits until
// it ends, wait_for appears, or wait_seconds pass.
func (s *Sandbox) ProcessRead(ctx context.Context, arguments *ProcessReadArguments) (*ProcessReadResult, error) {
	return typed[ProcessReadResult](s.Call(ctx, "process_read", arguments))
}

// ProcessWrite calls the tool process_write. Send input to a command that was started with
// background or tty. A line needs its newline.
func (s *Sandbox) ProcessWrite(ctx context.Context, arguments *ProcessWriteArguments) (*ProcessWriteResult, error) {
	return typed[ProcessWriteResult](s.Call(ctx, "process_write", arguments))
}

// Control calls the tool sandbox_control. stop ends a sandbox's processes and keeps its files;
// pause freezes them; archive stops it and moves its files to cold storage, without its
// checkpoints. Any command or file call wakes it.
func (s *Sandbox) Control(ctx context.Context, arguments *SandboxControlArguments) (*SandboxControlResult, error) {
	return typed[SandboxControlResult](s.Call(ctx, "sandbox_control", arguments))
}

// Create calls the tool sandbox_create. Create a Linux sandbox. From then on, name a sandbox in
// every call.
func (c *Client) Create(ctx context.Context, arguments *SandboxCreateArguments) (*Sandbox, error) {
	result, err := typed[SandboxCreateResult](c.Call(ctx, "sandbox_create", arguments))
	if err != nil {
		return nil, err
	}
	return &Sandbox{ID: result.Sandbox, Warnings: result.Warnings, client: c}, nil
}

// Delete calls the tool sandbox_delete. Delete a sandbox and its files for good, or all that
// have the given labels. Safe to repeat.
func (c *Client) Delete(ctx context.Context, arguments *SandboxDeleteArguments) (*SandboxDeleteResult, error) {
	return typed[SandboxDeleteResult](c.Call(ctx, "sandbox_delete", arguments))
}

// Delete calls the tool sandbox_delete. Delete a sandbox and its files for good, or all that
// have the given labels. Safe to repeat.
func (s *Sandbox) Delete(ctx context.Context, arguments *SandboxDeleteArguments) (*SandboxDeleteResult, error) {
	return typed[SandboxDeleteResult](s.Call(ctx, "sandbox_delete", arguments))
}

// Diff calls the tool sandbox_diff. List changed files, with a git patch of /workspace or path.
func (s *Sandbox) Diff(ctx context.Context, arguments *SandboxDiffArguments) (*SandboxDiffResult, error) {
	return typed[SandboxDiffResult](s.Call(ctx, "sandbox_diff", arguments))
}

// Fork calls the tool sandbox_fork. Make new sandboxes with this one's files, settings and
// volumes. It goes on running.
func (s *Sandbox) Fork(ctx context.Context, arguments *SandboxForkArguments) ([]*Sandbox, error) {
	result, err := typed[SandboxForkResult](s.Call(ctx, "sandbox_fork", arguments))
	if err != nil {
		return nil, err
	}
	return s.client.handles(result.Sandboxes), nil
}

// Info calls the tool sandbox_info. Show a sandbox's state, limits, usage, commands, open ports
// and protections. Doesn't wake it.
func (s *Sandbox) Info(ctx context.Context) (*SandboxInfoResult, error) {
	return typed[SandboxInfoResult](s.Call(ctx, "sandbox_info", nil))
}

// List calls the tool sandbox_list. List your sandboxes, oldest first.
func (c *Client) List(ctx context.Context, arguments *SandboxListArguments) (*SandboxListResult, error) {
	return typed[SandboxListResult](c.Call(ctx, "sandbox_list", arguments))
}

// Prewarm calls the tool sandbox_prewarm. Say that you will soon create sandboxes, so that
// their services are up by then. Returns at once.
func (c *Client) Prewarm(ctx context.Context, arguments *SandboxPrewarmArguments) (*SandboxPrewarmResult, error) {
	return typed[SandboxPrewarmResult](c.Call(ctx, "sandbox_prewarm", arguments))
}

// Rollback calls the tool sandbox_rollback. Put all files back as they were just after a step,
// or in a snapshot. Ends all processes. Can itself be undone. Volumes and remote writes stay.
func (s *Sandbox) Rollback(ctx context.Context, arguments *SandboxRollbackArguments) (*SandboxRollbackResult, error) {
	return typed[SandboxRollbackResult](s.Call(ctx, "sandbox_rollback", arguments))
}

// Update calls the tool sandbox_update. Change a sandbox's limits, hosts, secrets, labels or
// timers. The rest stays.
func (s *Sandbox) Update(ctx context.Context, arguments *SandboxUpdateArguments) (*SandboxUpdateResult, error) {
	return typed[SandboxUpdateResult](s.Call(ctx, "sandbox_update", arguments))
}

// ServiceCall calls the tool service_call. Call a tool of an MCP server that the sandbox's
// template has. Without tool, lists its tools; without service, the servers.
func (s *Sandbox) ServiceCall(ctx context.Context, arguments *ServiceCallArguments) (*ServiceCallResult, error) {
	return typed[ServiceCallResult](s.Call(ctx, "service_call", arguments))
}

// SnapshotCreate calls the tool snapshot_create. Keep a sandbox's files under a name, for
// sandbox_create, sandbox_rollback and sandbox_diff. It never changes, and outlives the
// sandbox.
func (s *Sandbox) SnapshotCreate(ctx context.Context, arguments *SnapshotCreateArguments) (*SnapshotCreateResult, error) {
	return typed[SnapshotCreateResult](s.Call(ctx, "snapshot_create", arguments))
}

// TraceRead calls the tool trace_read. What was done in a sandbox, oldest first, also after its
// deletion: calls, commands' ends, file changes, connections, denials, uses of secrets.
func (s *Sandbox) TraceRead(ctx context.Context, arguments *TraceReadArguments) (*TraceReadResult, error) {
	return typed[TraceReadResult](s.Call(ctx, "trace_read", arguments))
}

// WorkspaceApply calls the tool workspace_apply. Write the sandbox's changes to the user's own
// project folder, merged with their edits. Conflicting files are left alone.
func (s *Sandbox) WorkspaceApply(ctx context.Context, arguments *WorkspaceApplyArguments) (*WorkspaceApplyResult, error) {
	return typed[WorkspaceApplyResult](s.Call(ctx, "workspace_apply", arguments))
}
