/** Whether a host is this machine. An IPv6 address may be in brackets, as in a URL. */
export const isLoopback = (host: string): boolean => /^(?:127(?:\.\d+){3}|::1|\[::1\]|localhost)$/.test(host);
