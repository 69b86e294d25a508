/** Callers with a JWT from an OIDC issuer. `account-token.cluster-api.test.ts` has tokens from a real API server. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { exportJWK, exportSPKI, SignJWT, UnsecuredJWT } from 'jose';
import t from 'tap';
import { resolveSettings } from '../../../src/config/settings.js';
import { fromPlainAuthority } from '../../rig/certificates.js';
import { newKey, startIssuer } from '../../rig/issuer.js';
import { canary, cloudConfig } from '../../rig/payloads.js';
import { eventually, scratch, startService } from '../../rig/service.js';

const bearer = (jwt) => ({ authorization: `Bearer ${jwt}` });
const secondsFromNow = (seconds) => Math.floor(Date.now() / 1000) + seconds;

async function startWith(t, ...issuers) {
  const service = await startService(t);
  await service.stop();
  await service.start({}, { issuers });
  const whoami = async (jwt) => service.request('GET', '/v1/whoami', undefined, bearer(await jwt));
  return { service, whoami, statusOf: async (jwt) => (await whoami(jwt)).status };
}

function saved(t, content) {
  const path = join(scratch(t), 'file');
  writeFileSync(path, content);
  return path;
}

await t.test('a JWT gets the scope of its rule, and the audit names its subject', async (t) => {
  const issuer = await startIssuer(t);
  const { service, whoami } = await startWith(t, issuer.entry());
  t.equal(issuer.requests, 0, 'the service starts without the issuer');
  const exp = secondsFromNow(600);
  const headers = bearer(await issuer.sign({ exp }));
  const name = `${issuer.url}#team-a:ci`;
  t.strictSame((await whoami(issuer.sign({ exp }))).body, {
    name,
    clusters: ['default'],
    actions: ['read', 'submit'],
    expiresAt: new Date(exp * 1000).toISOString(),
    issuer: issuer.url,
    subject: 'team-a:ci',
  });
  t.equal((await service.submit('m', cloudConfig(), { headers })).status, 201);
  t.equal((await service.submit('m', cloudConfig(), { headers, cluster: 'other' })).status, 403);
  t.match((await service.request('DELETE', '/v1/clusters/default/machines/m', undefined, headers)).body, {
    code: 'forbidden',
    detail: /lacks the action delete/,
  });
  const { items } = (await service.request('GET', '/v1/audit?name=m')).body;
  t.match(items[0], { action: 'submitted', actor: name });
  t.equal(issuer.keyFetches, 1);

  t.strictSame(await service.client.whoami(), { name: 'admin', clusters: ['*'], actions: ['admin'] });
  const { token } = await service.client.createToken({ name: 'scraper', clusters: ['*'], actions: ['metrics'] });
  t.strictSame((await whoami(token)).body, { name: 'scraper', clusters: ['*'], actions: ['metrics'] });
  t.match((await whoami(issuer.sign({ sub: 'admin' }))).body, { name: `${issuer.url}#admin`, actions: { length: 0 } });
});

await t.test('the first rule whose claims all match applies', async (t) => {
  const issuer = await startIssuer(t);
  const rules = Object.entries({
    both: { repository_id: '42', ref: 'refs/heads/main' },
    prefix: { sub: 'repo:acme/*' },
    list: { groups: ['ops', 'sre'] },
    nested: { 'kubernetes.io': { namespace: 'a' } },
    flag: { email: 'a@example.com', email_verified: true },
  }).map(([cluster, claims]) => ({ claims, clusters: [cluster], actions: ['read'] }));
  const { service, whoami } = await startWith(t, issuer.entry({ rules }));
  for (const [claims, cluster] of [
    [{ repository_id: '42', ref: 'refs/heads/main', sub: 'repo:acme/x' }, 'both'],
    [{ repository_id: '42', ref: 'refs/heads/other', sub: 'repo:acme/x' }, 'prefix'],
    [{ repository_id: '42' }],
    [{ sub: 'repo:acme-two/x' }],
    [{ sub: 'x:repo:acme/x' }],
    [{ groups: ['dev', 'sre'] }, 'list'],
    [{ groups: 'ops' }, 'list'],
    [{ groups: ['ops-readers', null, { ops: 1 }] }],
    [{ groups: '*' }],
    [{ 'kubernetes.io': { namespace: 'a' } }, 'nested'],
    [{ 'kubernetes.io': 'a' }],
    [{ email: 'a@example.com', email_verified: true }, 'flag'],
    [{ email: 'a@example.com', email_verified: false }],
  ])
    t.strictSame((await whoami(issuer.sign(claims))).body.clusters, cluster ? [cluster] : [], JSON.stringify(claims));
  const refused = await service.request('GET', '/v1/clusters', undefined, bearer(await issuer.sign()));
  t.match(refused.body, { status: 403, detail: /no rule of its issuer matches/ });
});

await t.test('a refusal names the check that failed, and quotes nothing of the token', async (t) => {
  const [issuer, other] = [await startIssuer(t), await startIssuer(t)];
  const { service, whoami, statusOf } = await startWith(t, issuer.entry(), other.entry());
  const secret = canary();
  const sign = (claims, key) => issuer.sign({ note: secret, ...claims }, key);
  const claims = { iss: issuer.url, aud: 'bootdrop', sub: 'team-a:ci', exp: secondsFromNow(600) };
  const [header, , signature] = (await sign()).split('.');
  const publicPem = Buffer.from(await exportSPKI(issuer.keys[0].publicKey));
  for (const [jwt, detail] of [
    [await sign({ exp: undefined }), /no valid expiry \(exp\)/],
    [await sign({ exp: secondsFromNow(-1) }), /has expired/],
    [await sign({ exp: secondsFromNow(-600) }), /has expired/],
    [await sign({ nbf: secondsFromNow(600) }), /not valid yet/],
    [await sign({ aud: secret }), /another audience/],
    [await sign({ aud: undefined }), /another audience/],
    [await sign({ iss: `https://${secret}.example` }), /issuer \(iss\)/],
    [await sign({ iss: `${issuer.url}/more` }), /issuer \(iss\)/],
    [await sign({ sub: undefined }), /no usable subject/],
    [await sign({ sub: `team-a:\n${secret}` }), /no usable subject/],
    [await sign({}, await newKey(secret)), /unknown key/],
    [await sign({}, other.keys[0]), /signature that does not match/],
    [[header, (await sign({ sub: 'team-a:x' })).split('.')[1], signature].join('.'), /signature that does not match/],
    [new UnsecuredJWT(claims).encode(), /algorithm/],
    [await new SignJWT(claims).setProtectedHeader({ alg: 'HS256', kid: 'first' }).sign(publicPem), /algorithm/],
    [`${header}.${secret}.${signature}`, /malformed/],
  ]) {
    const { body, bytes } = await whoami(jwt);
    t.match(body, { status: 401, code: 'unauthorized', detail });
    for (const part of [secret, ...jwt.split('.').filter(Boolean)]) t.notOk(`${bytes}${service.log}`.includes(part));
  }
  t.equal(await statusOf(sign({ nbf: secondsFromNow(30) })), 200, "the issuer's clock may be a little ahead");
  t.equal(await statusOf(sign({ aud: ['other', 'bootdrop'], iss: `${issuer.url}/` })), 200);

  const plain = await startService(t);
  const answer = await plain.request('GET', '/v1/whoami', undefined, bearer(await sign()));
  t.match(answer.body, { status: 401, detail: /lists no issuers/ });
});

await t.test('strangers with valid JWTs neither fill the audit nor hide a real refusal', async (t) => {
  const issuer = await startIssuer(t);
  const { service, statusOf } = await startWith(t, issuer.entry());
  const listTokens = async (sub) => service.request('GET', '/v1/tokens', undefined, bearer(await issuer.sign({ sub })));
  for (let index = 0; index < 30; index++) await listTokens(`stranger:${index}`);
  await listTokens('team-a:ci');
  await statusOf(issuer.sign({ exp: 1 }));
  const { items } = (await service.request('GET', '/v1/audit?action=refused')).body;
  t.strictSame(
    items.map(({ count }) => count),
    [1, 2, 3, 4, 5, 10, 1, 1],
  );
  t.match(items.slice(-2), [{ actor: `${issuer.url}#team-a:ci` }, { reason: /has expired/ }]);
});

await t.test('keys follow a rotation', async (t) => {
  const issuer = await startIssuer(t);
  const { service, statusOf } = await startWith(t, issuer.entry());
  const old = await issuer.sign();
  t.equal(await statusOf(old), 200);
  issuer.keys.unshift(await newKey('second', 'RS256'));
  t.equal(await statusOf(issuer.sign()), 200, 'a new key works at once');
  issuer.keys.pop();
  t.equal(await statusOf(old), 200);
  service.advance(301);
  t.equal(await statusOf(old), 401, 'a withdrawn key stops working within 5 minutes');
  service.advance(6);
  issuer.keys = [await newKey('second', 'RS256')];
  t.equal(await statusOf(issuer.sign()), 200, 'a new key may have the id of the old one');
});

await t.test('unknown key ids cause one fetch in 5 seconds', async (t) => {
  const issuer = await startIssuer(t);
  const { service, statusOf } = await startWith(t, issuer.entry());
  const stranger = await newKey('');
  const flood = () =>
    Promise.all(Array.from({ length: 40 }, () => statusOf(issuer.sign({}, { ...stranger, kid: canary() }))));
  const frozen = service.clock.monotonic();
  service.clock.monotonic = () => frozen;
  t.strictSame(new Set([...(await flood()), ...(await flood())]), new Set([401]));
  t.equal(issuer.keyFetches, 2, 'one to get the keys, and one to look for a new key');
  t.equal(await statusOf(issuer.sign()), 200);

  service.clock.monotonic = () => frozen + 5001;
  issuer.intercept = (_request, response) => response.writeHead(500).end();
  const before = issuer.requests;
  t.strictSame(new Set([...(await flood()), ...(await flood())]), new Set([503]));
  t.equal(issuer.requests - before, 1, 'also while the issuer is down');
});

await t.test('an issuer that is down gives 503, and affects no other caller', async (t) => {
  const [down, up] = [await startIssuer(t), await startIssuer(t)];
  const { service, whoami, statusOf } = await startWith(t, down.entry(), up.entry());
  const held = [];
  down.intercept = (_request, response) => held.push(response);
  let answer;
  const asking = whoami(down.sign()).then((given) => (answer = given));
  await eventually('the fetch', () => held.length);
  t.same([await statusOf(up.sign()), (await service.submit('m', cloudConfig())).status, answer], [200, 201, undefined]);
  await asking;
  t.match(answer.body, { status: 503, code: 'issuer_unavailable' });
  t.ok(answer.headers.get('retry-after'));
  t.match(service.log, /did not answer \(timed out\)/);
  t.equal((await service.request('GET', '/readyz')).status, 200);

  for (const [intercept, logged] of [
    [(_request, response) => response.end('<html>Sign in'), /not this issuer's discovery document/],
    [(_request, response) => response.writeHead(302, { location: up.url }).end(), /answered 302/],
    [(_request, response) => response.end(' '.repeat(2 << 20)), /over 1 MiB/],
    [(_request, response) => response.end(JSON.stringify({ issuer: down.url, jwks_uri: 'file:///k' })), /no https URL/],
    [
      (_request, response) => response.end(JSON.stringify({ issuer: down.url, jwks_uri: down.url, keys: [] })),
      /that has a public key/,
    ],
    [(request) => request.socket.destroy(), /did not answer \(ECONNRESET\)/],
  ]) {
    service.advance(6);
    down.intercept = intercept;
    t.equal(await statusOf(down.sign()), 503);
    t.match(service.log, logged);
  }

  const { intercept } = down;
  down.intercept = undefined;
  service.advance(6);
  t.equal(await statusOf(down.sign()), 200, 'it recovers');
  down.intercept = intercept;
  service.advance(3000);
  t.equal(await statusOf(down.sign()), 200, 'known keys go on working');
  service.advance(601);
  t.equal(await statusOf(down.sign()), 503, 'but for no longer than an hour');
});

await t.test('an issuer can have its own CA, and need a token that rotates', async (t) => {
  const { ca, ...tls } = fromPlainAuthority(t, ['IP:127.0.0.1']);
  const issuer = await startIssuer(t, { tls, bearer: canary() });
  const [caFile, tokenFile] = [saved(t, ca), saved(t, `${issuer.bearer}\n`)];
  const untrusting = await startWith(t, issuer.entry({ tokenFile }));
  t.equal(await untrusting.statusOf(issuer.sign()), 503);
  t.match(untrusting.service.log, /UNABLE_TO_VERIFY_LEAF_SIGNATURE/);
  t.equal(issuer.requests, 0);

  const { service, statusOf } = await startWith(t, issuer.entry({ caFile, tokenFile }));
  t.equal(await statusOf(issuer.sign()), 200);
  writeFileSync(tokenFile, (issuer.bearer = canary()));
  issuer.keys = [await newKey('second')];
  t.equal(await statusOf(issuer.sign()), 200);
  t.notMatch(service.log, issuer.bearer);
});

await t.test('keys can come from a file', async (t) => {
  const issuer = await startIssuer(t);
  const [first, second] = [issuer.keys[0], await newKey('second')];
  const asSet = (...keys) => JSON.stringify({ keys: keys.map(({ jwk }) => jwk) }, undefined, 2);
  const pems = `${await exportSPKI(second.publicKey)}\n${await exportSPKI(first.publicKey)}\n`;
  for (const text of [asSet(first), pems]) {
    for (const content of [text, `\uFEFF${text.replaceAll('\n', '\r\n')}`]) {
      const keysFile = saved(t, content);
      const { statusOf } = await startWith(t, issuer.entry({ keysFile }));
      t.equal(await statusOf(issuer.sign()), 200);
      const third = await newKey('third');
      writeFileSync(keysFile, asSet(third));
      t.same([await statusOf(issuer.sign({}, third)), await statusOf(issuer.sign())], [200, 401], 'it is read again');
    }
  }
  t.equal(issuer.requests, 0);
  for (const [files, message] of [
    [{ keysFile: '/missing' }, /keysFile \/missing cannot be read \(ENOENT\)/],
    [{ keysFile: saved(t, Buffer.from(asSet(first), 'utf16le')) }, /as a JSON Web Key Set or in PEM, in UTF-8/],
    [{ keysFile: saved(t, asSet()) }, /must hold public keys/],
    [{ keysFile: saved(t, asSet({ jwk: await exportJWK(first.privateKey) })) }, /must hold public keys/],
    [{ tokenFile: 'the-token-itself' }, /^(?!.*the-token-itself).*tokenFile of .* cannot be read/],
    [{ caFile: saved(t, 'text') }, /caFile .* is not a readable PEM file/],
    [{ tokenFile: saved(t, '') }, /must hold only the token/],
  ])
    await t.rejects(startWith(t, issuer.entry(files)), { code: 'invalid_config', message });
});

await t.test('an issuer that would let strangers in is refused', async (t) => {
  const rule = { claims: { sub: 'a' }, clusters: ['a'], actions: ['read'] };
  const entry = { url: 'https://issuer.example', audience: 'bootdrop', rules: [rule] };
  const resolve = (...issuers) =>
    resolveSettings({
      file: { path: 'c.yaml', text: JSON.stringify({ apiVersion: 'bootdrop/v1', kind: 'Config', issuers }) },
    });
  const withRule = (more) => ({ ...entry, rules: [{ ...rule, ...more }] });
  for (const claims of [
    {},
    { sub: '*' },
    { iss: 'x', aud: 'y' },
    { aud: 'y', sub: ['a', '*'] },
    { a: { b: '*' } },
    { a: {} },
  ])
    t.throws(() => resolve(withRule({ claims })), /issuers.*claims.*must say who the caller is/);
  for (const [issuer, message] of [
    [withRule({ claims: { sub: 'repo:*:ref:main' } }), /a prefix that ends in \*/],
    [withRule({ claims: { sub: '**' } }), /a prefix that ends in \*/],
    [withRule({ claims: { tenant: 123 } }), /Put a number in quotes/],
    [withRule({ actions: ['admin'] }), /must be \["\*"\]/],
    [{ ...entry, url: 'http://issuer.example' }, /http only on loopback/],
    [{ ...entry, url: 'http://127.0.0.1.example' }, /http only on loopback/],
    [{ ...entry, keysUrl: 'http://issuer.example/keys' }, /http only on loopback/],
    [{ ...entry, audience: undefined }, /audience/],
    [{ ...entry, keysFile: 'a', caFile: 'b' }, /nothing is fetched/],
  ])
    t.throws(() => resolve(issuer), message);
  t.throws(() => resolve(entry, entry), /same url and audience/);
  t.equal(resolve(entry, { ...entry, audience: 'other' }).issuers.length, 2);
});
