/** Bad input, or a gateway that said no. The message is all that the user needs to see. */
export class Failure extends Error {}

const CAUSES: Readonly<Record<string, string>> = {
  ENOENT: "There is no such file or folder. Check the path.",
  EISDIR: "It is a folder. Name a file in it.",
  ENOTDIR: "Part of the path is a file. Check the path.",
  EACCES: "Permission is denied. Check its owner and mode.",
  Z_BUF_ERROR: "The gzip data is cut short. Fetch the file again.",
  Z_DATA_ERROR: "The gzip data is damaged. Fetch the file again.",
};

/** Words an error of the file system. Any other error is returned as it is. */
export function fileFailure(file: string, error: unknown): unknown {
  if (!(error instanceof Error && "code" in error)) return error;
  return new Failure(`${file}: ${CAUSES[String(error.code)] ?? error.message}`);
}
