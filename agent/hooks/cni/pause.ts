// Builds an ELF program that sleeps for ever, so that a node needs no image, compiler or libc for a pause container.

interface Machine {
  /** `id` and `flags` are the ELF header's `e_machine` and `e_flags`. */
  id: number;
  flags: number;
  wordBytes: 4 | 8;
  code: Buffer;
}

function littleEndian(...fields: [value: number, bytes: number][]): Buffer {
  return Buffer.concat(
    fields.map(([value, bytes]) => {
      const field = Buffer.alloc(8);
      field.writeBigUInt64LE(BigInt(value));
      return field.subarray(0, bytes);
    }),
  );
}

function instructions(...words: number[]): Buffer {
  return littleEndian(...words.map((word): [number, number] => [word, 4]));
}

/** Keyed by the engine's name for the architecture. */
const MACHINES: Record<string, Machine> = {
  // mov eax, 34 (pause); syscall; jmp start
  amd64: { id: 62, flags: 0, wordBytes: 8, code: Buffer.from('b822000000' + '0f05' + 'ebf7', 'hex') },
  // arm64 has no `pause` call. mov x0 to x3, 0; mov x8, 73 (ppoll); svc 0; b start
  arm64: {
    id: 183,
    flags: 0,
    wordBytes: 8,
    code: instructions(0xd2800000, 0xd2800001, 0xd2800002, 0xd2800003, 0xd2800928, 0xd4000001, 0x17fffffa),
  },
  // EABI 5. mov r7, 29 (pause); svc 0; b start
  arm: { id: 40, flags: 0x05000000, wordBytes: 4, code: instructions(0xe3a0701d, 0xef000000, 0xeafffffc) },
};

export const ARCHITECTURES = Object.keys(MACHINES);

/** Where the program is loaded. Both values are multiples of every page size. */
const ADDRESS = 0x400000;
const ALIGNMENT = 0x10000;
const READ_AND_RUN = 5;

export function pauseProgram(arch: string): Buffer | undefined {
  const machine = MACHINES[arch];
  if (!machine) return undefined;
  const { id, flags, wordBytes: word, code } = machine;
  const [headerBytes, segmentBytes] = word === 8 ? [64, 56] : [52, 32];
  const codeAt = headerBytes + segmentBytes;
  const size = codeAt + code.length;
  const identity = Buffer.alloc(16);
  identity.write('\x7fELF');
  // The rest of e_ident: word size, little-endian, version.
  identity.set([word / 4, 1, 1], 4);
  // e_type (executable), e_machine, e_version, e_entry, e_phoff, e_shoff, e_flags.
  const kind = littleEndian(
    [2, 2],
    [id, 2],
    [1, 4],
    [ADDRESS + codeAt, word],
    [headerBytes, word],
    [0, word],
    [flags, 4],
  );
  // The sizes of the headers, one segment, and no sections.
  const counts = littleEndian([headerBytes, 2], [segmentBytes, 2], [1, 2], [0, 6]);
  // The segment covers the whole file. 32-bit and 64-bit ELF put its permissions in different places.
  const extent = littleEndian([0, word], [ADDRESS, word], [ADDRESS, word], [size, word], [size, word]);
  const permissions = littleEndian([READ_AND_RUN, 4]);
  const segment = word === 8 ? [permissions, extent] : [extent, permissions];
  return Buffer.concat([
    identity,
    kind,
    counts,
    littleEndian([1, 4]),
    ...segment,
    littleEndian([ALIGNMENT, word]),
    code,
  ]);
}
