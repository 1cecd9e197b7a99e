/** How to build one service's image. */
export interface BuildSpec {
  context: string;
}
