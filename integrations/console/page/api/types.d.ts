// The members of schemas/tools/ and schemas/trace.json that the page reads.

export type State = "creating" | "started" | "paused" | "stopped" | "archived" | "error";

export interface Listed {
  sandbox: string;
  name: string;
  state: State;
  on_disk?: boolean;
  isolation: "namespace" | "vm";
  labels: Record<string, string>;
  workspace?: string;
  created: string;
}

export interface Process {
  process: string;
  command: string;
  status: string;
  exit_code?: number;
  duration_ms: number;
}

export interface Info extends Listed {
  image: string;
  template?: string;
  workdir: string;
  limits: { cpus: number; memory_mb: number; disk_mb: number };
  usage: { cpu_seconds?: number; memory_mb?: number; disk_mb?: number };
  auto_stop_minutes: number;
  undo: boolean;
  step: number;
  oldest_step: number;
  processes: Process[];
  services: { name: string; state: string; process?: string; restarts: number }[];
  volumes: { name: string; path: string }[];
  ports: number[];
  warnings: string[];
  protections: { accelerator?: "kvm" | "emulation" };
  policy: string;
  allow: string[];
  public: boolean;
  secrets: string[];
}

export interface Template {
  name: string;
  version: number;
  description?: string;
  image: string;
  services: string[];
  pool?: {
    min: number;
    max: number;
    ready: number;
    building: number;
    target: number;
    failure?: string;
  };
}

export interface Diff {
  changes: { path: string; kind: string; type: string }[];
  total: number;
  patch: string;
  patch_root: string;
  truncated: boolean;
}

export interface Entry {
  path: string;
  type: "file" | "directory" | "symlink" | "other";
  size?: number;
  target?: string;
}

export interface TraceEvent {
  step: number;
  kind: string;
  time: string;
  tool?: string;
  is_step?: boolean;
  changing?: boolean;
  stream?: boolean;
  arguments?: Record<string, unknown>;
  result?: Record<string, unknown>;
  error?: { code: string; message: string };
  duration_ms?: number;
  process?: string;
  status?: string;
  exit_code?: number;
  stdout?: { text?: string };
  stderr?: { text?: string };
  changes?: { path: string; change: string; type?: string }[];
  total?: number;
  first_step?: number;
  host?: string;
  port?: number;
  reason?: string;
  detail?: string;
  of?: string;
  name?: string;
  state?: string;
  action?: string;
  image?: string;
  template?: string;
  snapshot?: string;
  source?: string;
}

export interface Results {
  catalog: { images: { name: string }[]; templates: Template[]; snapshots: { snapshot: string }[] };
  file_link: { url: string };
  file_list: { entries: Entry[]; truncated: boolean };
  file_read: {
    content: string;
    size: number;
    truncated: boolean;
    image?: { mime_type: string; data: string };
  };
  preview_link: { url: string; revoked?: number };
  process_kill: object;
  process_read: {
    status: string;
    stdout: string;
    stderr: string;
    cursor: number;
    total_bytes: number;
  };
  sandbox_control: { state: State };
  sandbox_create: { sandbox: string };
  sandbox_delete: object;
  sandbox_diff: Diff;
  sandbox_fork: { sandboxes: string[] };
  sandbox_info: Info;
  sandbox_list: { sandboxes: Listed[]; cursor?: string; warnings?: string[] };
  sandbox_prewarm: object;
  sandbox_rollback: { step: number; undo_step: number };
  trace_read: { events: TraceEvent[]; cursor: string; more: boolean; warning?: string };
}

/** The answer of the stream `status`. */
export interface Status {
  version: string;
  mode: string;
  storage?: string;
  spares: number;
  checks: { name: string; status: string; detail: string; fix?: string }[];
}
