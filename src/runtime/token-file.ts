import { readFile } from 'node:fs/promises';

/**
 * Returns the token that a file holds. Otherwise it calls `refuse` with the end of a sentence, such as "cannot be read
 * (ENOENT)". That text quotes neither the file nor its path, because people pass the token itself as the path by mistake.
 */
export async function readTokenFile(path: string, refuse: (why: string) => never): Promise<string> {
  const text = await readFile(path, 'utf8').catch(({ code }: NodeJS.ErrnoException) =>
    refuse(`cannot be read (${code})`),
  );
  return /^\s*([!-~]+)\s*$/.exec(text)?.[1] ?? refuse('must hold only the token, on one line, in UTF-8');
}
