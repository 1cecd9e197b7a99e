// Stands in for nvidia-smi. It answers from the JSON file that its first argument names.
import { readFileSync } from 'node:fs';

const [file, first, second] = process.argv.slice(2);
const {
  cards = [],
  refuses = [],
  listing = '',
  xml = '',
  memory = '',
  stdout = '',
  stderr = '',
  exitCode = 0,
} = JSON.parse(readFileSync(file, 'utf8'));
const fields = first.replace('--query-gpu=', '').split(',');
const refused = fields.find((field) => refuses.includes(field));
process.exitCode = refused ? 2 : exitCode;
if (refused) console.log(`Field "${refused}" is not a valid field to query.\n`);
else if (first === '-L') console.log(listing);
else if (first === '-q') console.log(second === '-x' ? xml : memory);
else {
  process.stdout.write(stdout);
  process.stderr.write(stderr);
  for (const card of cards) console.log(fields.map((field) => card[field] ?? '[N/A]').join(', '));
}
