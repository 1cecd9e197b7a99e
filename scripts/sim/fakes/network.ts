import type { Dice } from '../dice.ts';
import { Spell, type Time } from './time.ts';

const CLOSE = Symbol('close');

/** One end of a connection. */
export class Socket {
  onMessage: (text: string) => void = () => undefined;
  onClose: () => void = () => undefined;
  peer: Socket = this;
  isOpen = true;
  private readonly cable: Cable;
  private readonly blackHole: Spell;
  private queue: { item: string | typeof CLOSE; dueMs: number }[] = [];
  private isMoving = false;
  private hasSentClose = false;

  constructor(cable: Cable, blackHole: Spell) {
    this.cable = cable;
    this.blackHole = blackHole;
  }

  send(text: string): void {
    if (this.isOpen) this.push(text);
  }

  /** What was sent still arrives. */
  close(): void {
    this.isOpen = false;
    if (!this.hasSentClose) this.push(CLOSE);
    this.hasSentClose = true;
  }

  /** What is on its way is lost. */
  destroy(): void {
    this.vanish();
    this.close();
  }

  /** As in a power cut: the peer finds out only when it sends something. */
  vanish(): void {
    this.isOpen = false;
    this.hasSentClose = false;
    this.queue = [];
  }

  /** Both ends see the connection break. */
  reset(): void {
    for (const end of [this, this.peer]) {
      const wasOpen = end.isOpen;
      end.vanish();
      if (wasOpen) end.onClose();
    }
  }

  /** Delivers in order. A black hole holds everything, as TCP keeps sending it again. */
  move(): void {
    const [first] = this.queue;
    if (this.isMoving || !first || this.blackHole.isOn) return;
    this.isMoving = true;
    const { time } = this.cable;
    time.after(first.dueMs - time.elapsedMs, () => {
      this.isMoving = false;
      if (this.queue[0] === first && !this.blackHole.isOn) {
        this.queue.shift();
        this.peer.take(first.item);
      }
      this.move();
    });
  }

  private push(item: string | typeof CLOSE): void {
    this.queue.push({ item, dueMs: this.cable.time.elapsedMs + this.cable.latencyMs() });
    this.move();
  }

  private take(item: string | typeof CLOSE): void {
    if (item === CLOSE) {
      if (this.isOpen) this.onClose();
      this.vanish();
    } else if (this.isOpen) this.onMessage(item);
    else this.close();
  }
}

/** The path between one host and the manager. */
export class Cable {
  readonly time: Time;
  readonly toManager: Spell;
  readonly toAgent: Spell;
  readonly slow: Spell;
  /** The agent's end of each connection. */
  readonly sockets: Socket[] = [];
  private readonly dice: Dice;

  constructor(time: Time, dice: Dice) {
    this.time = time;
    this.dice = dice;
    const resume = (): void => {
      for (const socket of this.sockets) for (const end of [socket, socket.peer]) end.move();
    };
    this.toManager = new Spell(time, resume);
    this.toAgent = new Spell(time, resume);
    this.slow = new Spell(time);
  }

  get isCut(): boolean {
    return this.toManager.isOn || this.toAgent.isOn;
  }

  latencyMs(): number {
    return this.slow.isOn ? this.dice.between(100, 4000) : this.dice.between(1, 20);
  }

  /** Gives the agent's end. */
  connect(): Socket {
    const socket = new Socket(this, this.toManager);
    socket.peer = new Socket(this, this.toAgent);
    socket.peer.peer = socket;
    this.sockets.push(socket);
    return socket;
  }
}
